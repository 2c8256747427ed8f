// peer.py's protocol for Pyodide. Each program gets a new instance, restored from a memory
// snapshot: that interface is experimental, but many times faster than a plain start.
import { createInterface } from "node:readline";
import { loadPyodide } from "pyodide";

const template = await loadPyodide({ _makeSnapshot: true });
template.runPython("import typing, random, string, hashlib, copy, math, re, collections");
const snapshot = template.makeMemorySnapshot();

async function passes(code) {
  const pyodide = await loadPyodide({ _loadSnapshot: snapshot, stdout() {}, stderr() {} });
  try {
    pyodide.runPython(code);
    return true;
  } catch {
    return false;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const verdicts = [];
  const started = performance.now();
  for (const code of JSON.parse(line)) verdicts.push(await passes(code));
  console.log(JSON.stringify([verdicts, (performance.now() - started) / 1000]));
}
