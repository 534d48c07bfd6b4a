// A library for LD_PRELOAD that shifts a process's wall clock, and leaves every other clock alone.
//
// The shift is a signed number of years, in the first byte of the file that SELVAGE_CLOCK_FILE names.
// The file is mapped, so a test can change the shift at any time. Nothing here allocates memory or
// takes a lock, because the allocator itself reads the clock while it starts.

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const time_t YEAR_SECONDS = 365 * 86400;
static const volatile signed char *years;

__attribute__((constructor)) static void map_years(void) {
  const char *path = getenv("SELVAGE_CLOCK_FILE");
  int file = path ? open(path, O_RDONLY) : -1;
  void *mapped = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) abort();
  close(file);
  years = mapped;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  int result = syscall(SYS_clock_gettime, clock, time);
  if (result == 0 && clock == CLOCK_REALTIME && years) time->tv_sec += *years * YEAR_SECONDS;
  return result;
}
