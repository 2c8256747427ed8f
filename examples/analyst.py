"""A data-analysis agent: a model answers a question about a file by writing and running Python.

pip install 'cinderbox[data,langchain]' langchain langchain-openai
python analyst.py openai:gpt-5 sales.csv "Which region earns the most? Draw it."
"""

import argparse
import base64
from pathlib import Path

from cinderbox.langchain import create_tool
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage

parser = argparse.ArgumentParser(description="Answers a question about a data file.")
parser.add_argument("model", help="PROVIDER:MODEL, as LangChain names it")
parser.add_argument("data", type=Path)
parser.add_argument("question")
parser.add_argument("--out", type=Path, default=Path("out"), help="where charts are saved")
args = parser.parse_args()

agent = create_agent(
    args.model,
    tools=[create_tool(session=True, files=[args.data])],
    system_prompt="Look at the data before you answer, and compute every number that you give.",
)
messages = agent.invoke({"messages": [{"role": "user", "content": args.question}]})["messages"]
print(messages[-1].text)

artifacts = [each.artifact for each in messages if isinstance(each, ToolMessage) and each.artifact]
for number, image in enumerate((image for each in artifacts for image in each["images"]), 1):
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / f"chart-{number}.{image['mime_type'].removeprefix('image/')}"
    path.write_bytes(base64.b64decode(image["data"]))
    print(f"Saved {path}")
