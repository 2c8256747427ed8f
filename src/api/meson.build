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
  'reservation.c',
  'server.c',
  'syntax.c',
)

# The dialects.
sources += files(
  'ask.c',
  'dialects.c',
  'health.c',
  'mcp/catalogue.c',
  'mcp/conversation.c',
  'mcp/tools.c',
  'mcp/transport.c',
  'native.c',
  'native_run.c',
  'openai/citations.c',
  'openai/container.c',
  'openai/containers.c',
  'openai/dialect.c',
  'openai/draft.c',
  'openai/files.c',
  'openai/input.c',
  'openai/memory.c',
  'openai/params.c',
  'openai/responses.c',
  'operator.c',
)

# The dialects of other services.
sources += files(
  'azure/executions.c',
  'azure/files.c',
  'azure/sessions.c',
  'azure/value.c',
  'execute.c',
  'fusion.c',
  'ledger.c',
  'runloop/commands.c',
  'runloop/devbox.c',
  'runloop/files.c',
  'runloop/inlet.c',
  'runloop/input.c',
  'runloop/launch.c',
  'runloop/output.c',
  'runloop/routes.c',
  'runloop/shortcut.c',
  'translate.c',
  'waiters.c',
)

sources += custom_target(input: 'openapi.json', output: 'openapi_stamp.h', kwargs: stamp)
