# Settings for `selvage bench --workload ordering --config`: an archive that copies, reads back and
# prunes all the time, so that a short run pays for all of it. Delete the directory before each run.
archive:
  url: file:///tmp/selvage-bench-archive
  keep-bytes: 0
  interval: 1s
