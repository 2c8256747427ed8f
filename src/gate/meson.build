libraries += dependency('libcmark', version: '>=0.30')
sources += files(
  'check.c',
  'extract.c',
  'gate.c',
  'registry.c',
)
