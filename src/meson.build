includes = include_directories('.')
libraries = [
  dependency('glib-2.0', version: '>=2.72', include_type: 'system'),
  dependency('jansson', version: '>=2.13'),
  dependency('threads'),
  # Headers only: see core/dynlib.h.
  dependency('libcurl', version: '>=7.81').partial_dependency(compile_args: true),
]
sources = []

# Each directory may include those above it in this list, and never one below.
subdir('core')
subdir('backend')
subdir('gate')
subdir('api')

supervisor = declare_dependency(
  link_with: static_library('supervisor', sources, dependencies: libraries),
  include_directories: includes,
  dependencies: libraries,
)

subdir('cli')
