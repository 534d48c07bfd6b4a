// A library for LD_PRELOAD that makes a process depend only on the number in SELVAGE_SANDBOX_SEED.
//
// - Only the thread that holds the turn runs. It may lose the turn when it waits, sleeps, yields or
//   wakes another thread, and the seed chooses who gets it.
// - The clocks stand still while any thread can run, and then jump to the next deadline.
// - The kernel's random bytes come from the seed.
//
// Rust's standard library and parking_lot wait through libc's syscall(), which is replaced here. C
// code waits inside libc instead, but never loses the turn while it holds a lock.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Calls libc's own version of a function.
#define REAL(name) ({ static typeof(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

static const int64_t NEVER = INT64_MAX;
// A process that has used this much CPU time is taken to be in an endless loop.
static const rlim_t CPU_SECONDS_MAX = 300;
// One in this many wakes passes the turn on, and one in this many takes effect up to 8 ms late.
static const unsigned PREEMPTING_WAKES = 4, LATE_WAKES = 64;

struct thread {
  struct thread *next;
  pthread_t id;
  sem_t turn;
  // The thread can run from this time on. A wake of the address that it awaits brings that forward.
  int64_t due_millis;
  const void *awaited;
  // Whether its last wait on a futex was parking_lot's.
  int is_parked;
  void *(*start)(void *), *argument;
  int destructor_rounds;
};

static struct thread first, *threads = &first;
static __thread struct thread *self;
static pthread_key_t exit_key;
// Every clock shows this time.
static int64_t now_millis = 1800000000000;
static uint64_t schedule_state, entropy_state;
// The address that the callers of epoll_wait await.
static const char polling;

// The generator SplitMix64.
static uint64_t draw(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static unsigned below(unsigned limit) { return draw(&schedule_state) % limit; }

static int64_t millis(const struct timespec *time) {
  if (time->tv_sec > NEVER / 4000) return NEVER / 2;
  return time->tv_sec * 1000 + (time->tv_nsec + 999999) / 1000000;
}

// Picks one of the threads that can run. If there is none, it first advances the time.
static struct thread *choose(void) {
  int64_t earliest = NEVER;
  for (struct thread *it = threads; it; it = it->next)
    if (it->due_millis < earliest) earliest = it->due_millis;
  if (earliest == NEVER) {
    fputs("deadlock: every thread waits for another\n", stderr);
    abort();
  }
  if (earliest > now_millis) now_millis = earliest;
  struct thread *chosen = NULL;
  unsigned count = 0;
  for (struct thread *it = threads; it; it = it->next)
    if (it->due_millis <= now_millis && below(++count) == 0) chosen = it;
  return chosen;
}

static void await_turn(void) {
  while (sem_wait(&self->turn)) {}
}

static void switch_to(struct thread *next) {
  if (next == self) return;
  sem_post(&next->turn);
  await_turn();
}

// Waits for a wake of `address`, or until `deadline`. Returns whether it was woken.
static int await(const void *address, int64_t deadline) {
  self->awaited = address, self->due_millis = deadline;
  switch_to(choose());
  int is_woken = !self->awaited;
  self->awaited = NULL, self->due_millis = 0;
  return is_woken;
}

static int wake(const void *address, int limit) {
  int count = 0;
  for (struct thread *it = threads; it && count < limit; it = it->next) {
    if (it->awaited != address) continue;
    it->awaited = NULL, count++;
    it->due_millis = now_millis + (below(LATE_WAKES) ? 0 : 1 + below(8));
  }
  return count;
}

static long futex(uint32_t *address, int operation, uint32_t value, const struct timespec *time) {
  int command = operation & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE) {
    // Whether parking_lot hands a lock over or only releases it depends on the lock's address, which
    // differs from run to run. It makes no difference if the waiter runs at once.
    for (struct thread *it = threads; it; it = it->next) {
      if (it->awaited != address || !it->is_parked) continue;
      it->awaited = NULL, it->due_millis = 0;
      switch_to(it);
      return 1;
    }
    int count = wake(address, value);
    if (count && !below(PREEMPTING_WAKES)) switch_to(choose());
    return count;
  }
  if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) abort();
  if (*address != value) return errno = EAGAIN, -1;
  // The standard library waits with FUTEX_WAIT_BITSET, whose timeout is absolute.
  self->is_parked = command == FUTEX_WAIT;
  int64_t deadline = time ? millis(time) + (self->is_parked ? now_millis : 0) : NEVER;
  return await(address, deadline) ? 0 : (errno = ETIMEDOUT, -1);
}

ssize_t getrandom(void *buffer, size_t size, unsigned flags) {
  for (size_t at = 0; at < size; at++) ((uint8_t *)buffer)[at] = draw(&entropy_state);
  return size;
}

long syscall(long number, ...) {
  va_list list;
  long with[6];
  va_start(list, number);
  for (int at = 0; at < 6; at++) with[at] = va_arg(list, long);
  va_end(list);
  if (number == SYS_futex) return futex((void *)with[0], with[1], with[2], (void *)with[3]);
  if (number == SYS_getrandom) return getrandom((void *)with[0], with[1], with[2]);
  return REAL(syscall)(number, with[0], with[1], with[2], with[3], with[4], with[5]);
}

// AWS-LC seeds itself from the CPU's jitter, unless this file shows that the machine may be cloned.
// It then uses getrandom.
int stat(const char *path, struct stat *result) {
  return strcmp(path, "/dev/sysgenid") ? REAL(stat)(path, result) : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  *time = (struct timespec){now_millis / 1000, now_millis % 1000 * 1000000};
  return 0;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
  await(NULL, millis(time) + (flags & TIMER_ABSTIME ? 0 : now_millis));
  return 0;
}

int nanosleep(const struct timespec *time, struct timespec *left) {
  return clock_nanosleep(CLOCK_MONOTONIC, 0, time, left);
}

int sched_yield(void) {
  switch_to(choose());
  return 0;
}

int epoll_wait(int epoll, struct epoll_event *events, int limit, int timeout_millis) {
  int64_t deadline = timeout_millis < 0 ? NEVER : now_millis + timeout_millis;
  sched_yield();
  for (;;) {
    int count = REAL(epoll_wait)(epoll, events, limit, 0);
    if (count || now_millis >= deadline) return count;
    await(&polling, deadline);
  }
}

// Tokio ends an epoll_wait by writing to an eventfd.
ssize_t write(int file, const void *bytes, size_t size) {
  if (file > STDERR_FILENO) wake(&polling, INT_MAX);
  return REAL(write)(file, bytes, size);
}

// Gives up the turn for ever. A thread's other destructors may take locks, so this waits for the last
// round of destructors.
static void finish(void *thread) {
  if (++self->destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
    pthread_setspecific(exit_key, thread);
    return;
  }
  struct thread **link = &threads;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  wake(self, INT_MAX);
  free(self);
  sem_post(&choose()->turn);
}

static void *begin(void *thread) {
  self = thread;
  await_turn();
  pthread_setspecific(exit_key, thread);
  return self->start(self->argument);
}

int pthread_create(pthread_t *id, const pthread_attr_t *options, void *(*start)(void *), void *argument) {
  struct thread *thread = malloc(sizeof *thread);
  *thread = (struct thread){.next = threads, .start = start, .argument = argument};
  sem_init(&thread->turn, 0, 0);
  if (REAL(pthread_create)(id, options, begin, thread)) abort();
  thread->id = *id, threads = thread;
  return 0;
}

int pthread_join(pthread_t id, void **result) {
  struct thread *it = threads;
  while (it && !pthread_equal(it->id, id)) it = it->next;
  if (it) await(it, NEVER);
  return REAL(pthread_join)(id, result);
}

__attribute__((constructor)) static void initialize(void) {
  const char *seed = getenv("SELVAGE_SANDBOX_SEED");
  if (!seed) abort();
  schedule_state = strtoull(seed, NULL, 10);
  entropy_state = draw(&schedule_state);
  self = &first, first.id = pthread_self();
  sem_init(&first.turn, 0, 0);
  pthread_key_create(&exit_key, finish);
  setrlimit(RLIMIT_CPU, &(struct rlimit){CPU_SECONDS_MAX, CPU_SECONDS_MAX});
  // On one CPU the turn passes fastest, and the process cannot see how many the machine has.
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}
