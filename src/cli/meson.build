cli_sources = files(
  'ask.c',
  'batch.c',
  'check.c',
  'command.c',
  'doctor.c',
  'files.c',
  'help.c',
  'main.c',
  'mcp.c',
  'manual.c',
  'options.c',
  'run.c',
  'serve.c',
  'tally.c',
)
cli_sources += custom_target(output: 'doctor_stamp.h', input: 'doctor.py', kwargs: stamp)

cinderbox = executable('cinderbox', cli_sources, dependencies: supervisor, install: true)

foreach format, place : {
  'man': [get_option('datadir') / 'man/man1', 'cinderbox.1'],
  'bash': [get_option('datadir') / 'bash-completion/completions', 'cinderbox.bash'],
  'fish': [get_option('datadir') / 'fish/vendor_completions.d', 'cinderbox.fish'],
}
  custom_target(
    output: place[1],
    command: [cinderbox, '--generate', format],
    capture: true,
    install: true,
    install_dir: place[0],
  )
endforeach
