sources += files(
  'backend.c',
  'chain.c',
  'events.c',
  'fetch.c',
  'fetch_error.c',
)
