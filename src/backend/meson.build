sources += files(
  'backend.c',
  'call.c',
  'chain.c',
  'events.c',
  'fetch.c',
  'fetch_error.c',
  'fiber.c',
  'forward.c',
  'local.c',
  'local_files.c',
  'local_session.c',
  'packages/cache.c',
  'packages/install.c',
  'packages/keeper.c',
  'packages/packages.c',
  'packages/set.c',
  'packages/sites.c',
  'relay.c',
  'wrapper.c',
)

driver = files(
  'driver/guest.py',
  'driver/launcher.py',
  'driver/supervisor.py',
  'driver/workdir.py',
  'driver/worker.py',
)
sources += custom_target(output: 'driver_stamp.h', input: driver + helpers, kwargs: stamp)

subdir('remote')
