includes = include_directories('.')
libraries = [
  dependency('glib-2.0', version: '>=2.72', include_type: 'system'),
  dependency('jansson', version: '>=2.13'),
  dependency('threads'),
  # Headers only: see core/dynlib.h.
  dependency('libcurl', version: '>=7.81').partial_dependency(compile_args: true),
  dependency('yaml-0.1').partial_dependency(compile_args: true),
  dependency('zlib').partial_dependency(compile_args: true),
]
sources = []

# For base/embed.h: a header that changes when the embedded files do.
stamp = {
  'command': ['sh', '-c', 'printf "// "; cat "$@" | cksum', 'sh', '@INPUT@'],
  'capture': true,
}
# What runs inside the sandbox, where no sanitizer's runtime can.
confined = {'include_directories': includes, 'override_options': ['b_sanitize=none']}

# Each directory may include those above it in this list, and never one below.
subdir('base')
subdir('filter')
subdir('guest')
subdir('launcher')
subdir('core')
subdir('http')
subdir('extract')
subdir('local')
subdir('remote')
subdir('service')
subdir('agent')
subdir('dialects')

supervisor = declare_dependency(
  link_with: static_library('supervisor', sources, dependencies: libraries),
  include_directories: includes,
  dependencies: libraries,
)

subdir('cli')
