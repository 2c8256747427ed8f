libraries += dependency('libcmark', version: '>=0.30')
sources += files(
  'blocks.c',
  'check.c',
  'choose.c',
  'extract.c',
  'gate.c',
  'lexer.c',
  'markdown.c',
  'mend.c',
  'names.c',
  'outline.c',
  'registry.c',
)
