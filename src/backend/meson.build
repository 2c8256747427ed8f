sources += files(
  'backend.c',
  'chain.c',
  'local.c',
  'local_files.c',
  'local_session.c',
  'events.c',
  'fetch.c',
  'fetch_error.c',
)
