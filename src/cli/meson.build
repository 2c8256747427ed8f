cli_sources = files(
  'batch.c',
  'check.c',
  'command.c',
  'files.c',
  'help.c',
  'main.c',
  'mcp.c',
  'options.c',
  'run.c',
  'serve.c',
  'tally.c',
)

cinderbox = executable('cinderbox', cli_sources, dependencies: supervisor, install: true)
