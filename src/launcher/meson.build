filter = custom_target(
  output: 'filter.bpf',
  command: executable(
    'make-filter',
    'filter.c',
    dependencies: dependency('libseccomp', version: '>=2.5'),
    kwargs: confined,
  ),
  capture: true,
)

launcher = executable(
  'launcher',
  'cell.c',
  'cgroup.c',
  'files.c',
  'init.c',
  'main.c',
  'realm.c',
  'root.c',
  'template.c',
  'usage.c',
  'util.c',
  libc_sources,
  custom_target(output: 'filter_stamp.h', input: filter, kwargs: stamp),
  custom_target(output: 'module_stamp.h', input: guest_module, kwargs: stamp),
  link_args: '-s',
  kwargs: confined,
)
