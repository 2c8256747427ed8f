cli_sources = files(
  'command.c',
  'help.c',
  'main.c',
  'options.c',
)

cinderbox = executable('cinderbox', cli_sources, dependencies: supervisor, install: true)
