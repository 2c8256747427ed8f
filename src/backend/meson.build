sources += files(
  'backend.c',
  'chain.c',
)
