# Only its header: the library is loaded when the server starts.
libraries += dependency('libmicrohttpd', version: '>=0.9.75').partial_dependency(compile_args: true)

sources += files(
  'access.c',
  'account.c',
  'body.c',
  'event_parser.c',
  'event_stream.c',
  'fetch.c',
  'fetch_error.c',
  'gunzip.c',
  'lifecycle.c',
  'listener.c',
  'long_poll.c',
  'microhttpd.c',
  'multipart.c',
  'reply.c',
  'request.c',
  'reservation.c',
  'routing.c',
  'server.c',
  'syntax.c',
)
