# Only its header: the library is loaded when the server starts.
libraries += dependency('libmicrohttpd', version: '>=0.9.75').partial_dependency(compile_args: true)

# The HTTP layer.
sources += files(
  'admit.c',
  'body.c',
  'events.c',
  'exchange.c',
  'guard.c',
  'listener.c',
  'metrics.c',
  'mhd.c',
  'multipart.c',
  'reply.c',
  'request.c',
  'server.c',
  'syntax.c',
)

# The dialects.
sources += files(
  'dialects.c',
  'health.c',
  'mcp/catalogue.c',
  'mcp/conversation.c',
  'mcp/tools.c',
  'mcp/transport.c',
  'native.c',
  'native_run.c',
  'operator.c',
)

sources += custom_target(input: 'openapi.json', output: 'openapi_stamp.h', kwargs: stamp)
