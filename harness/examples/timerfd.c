/* Two threads, each on a CPU of its own, arm one timerfd with and without CANCEL_ON_SET. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <sys/timerfd.h>

enum { ROUNDS = 5000 };

static int timer;
static pthread_barrier_t start;

static void *arm(void *cpu)
{
	const struct itimerspec never = { 0 };
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET((intptr_t)cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(4, "this needs two CPUs");
	pthread_barrier_wait(&start);
	for (int round = 0; round < ROUNDS; round++) {
		timerfd_settime(timer, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
		timerfd_settime(timer, 0, &never, NULL);
	}
	return NULL;
}

int main(void)
{
	pthread_t other;

	timer = timerfd_create(CLOCK_REALTIME, 0);
	if (timer < 0)
		err(4, "timerfd_create");
	pthread_barrier_init(&start, NULL, 2);
	if (pthread_create(&other, NULL, arm, (void *)1))
		errx(4, "cannot start a thread");
	arm(0);
	return pthread_join(other, NULL);
}
