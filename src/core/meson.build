# These need only libc, and the launcher and the guest have them too.
libc_sources = files('beneath.c', 'headroom.c', 'message.c', 'procfs.c')

sources += libc_sources
sources += files(
  'capture.c',
  'dynlib.c',
  'encode.c',
  'error.c',
  'job.c',
  'json.c',
  'json_scan.c',
  'lines.c',
  'log.c',
  'loop.c',
  'memfile.c',
  'path.c',
  'result.c',
  'run.c',
  'save.c',
  'summary.c',
  'text.c',
  'variable.c',
  'writer.c',
)
