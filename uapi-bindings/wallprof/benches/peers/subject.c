// A process for profilers to attach to: subject SWITCHES_A_SECOND SECONDS [NAME COMMAND]...
//
// Its threads "ping" and "pong" take turns at a fixed amount of work, and "stuck" never wakes.
// They play once alone, and then once under each command, which finds this process in $PPID and
// is ended by SIGINT. Each game leaves its true times in NAME.truth.
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000, PATIENCE = 6000, TENTH_US = 100000 };

struct player {
	const char *name;
	int from, to;
	long turns, spins, lifetime, on_cpu;
};

static long now(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

__attribute__((noinline)) static void work(long spins)
{
	while (spins--)
		__asm__ volatile("");
}

static void *play(void *argument)
{
	struct player *me = argument;
	char ball;
	pthread_setname_np(pthread_self(), me->name);
	// No preemption at a wake-up, so that every switch is a sleep.
	pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){ 0 });
	long born = now(CLOCK_MONOTONIC), used = now(CLOCK_THREAD_CPUTIME_ID);
	for (long turn = 0; turn < me->turns; turn++) {
		if (read(me->from, &ball, 1) != 1)
			err(1, "read");
		work(me->spins);
		if (write(me->to, &ball, 1) != 1)
			err(1, "write");
	}
	me->on_cpu = now(CLOCK_THREAD_CPUTIME_ID) - used;
	me->lifetime = now(CLOCK_MONOTONIC) - born;
	return NULL;
}

// Returns the nanoseconds that it took. ping does three quarters of the work.
static long game(const char *name, long switches, long spins)
{
	int there[2], back[2];
	if (pipe(there) || pipe(back) || write(back[1], "", 1) != 1)
		err(1, "pipe");
	struct player players[] = {
		{ .name = "ping", back[0], there[1], switches / 2, spins * 3 / 2 },
		{ .name = "pong", there[0], back[1], switches / 2, spins / 2 },
	};
	pthread_t threads[2];
	long elapsed = -now(CLOCK_MONOTONIC);
	for (int i = 0; i < 2; i++)
		if (pthread_create(&threads[i], NULL, play, &players[i]))
			errx(1, "pthread_create");
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	elapsed += now(CLOCK_MONOTONIC);
	for (int i = 0; i < 2; i++)
		close(there[i]), close(back[i]);

	char path[256];
	snprintf(path, sizeof path, "%s.truth", name);
	FILE *truth = fopen(path, "w");
	if (!truth)
		err(1, "%s", path);
	fprintf(truth, "elapsed %ld\n", elapsed);
	for (int i = 0; i < 2; i++)
		fprintf(truth, "%s %ld\n", players[i].name, players[i].lifetime - players[i].on_cpu);
	fclose(truth);
	return elapsed;
}

static void *stuck(void *unused)
{
	pthread_setname_np(pthread_self(), "stuck");
	for (;;)
		pause();
	return unused;
}

// Each of the profilers sleeps or polls once it is attached. Returns 0 if it exits instead.
static int await_attached(pid_t profiler)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/wchan", profiler);
	for (int tries = 0; tries < PATIENCE; tries++, usleep(TENTH_US)) {
		char channel[128] = "";
		if (waitpid(profiler, NULL, WNOHANG))
			return 0;
		FILE *file = fopen(path, "r");
		if (!file || !fgets(channel, sizeof channel, file))
			err(1, "%s", path);
		fclose(file);
		if (strstr(channel, "nanosleep") || strstr(channel, "poll") || strstr(channel, "select"))
			return 1;
	}
	errx(1, "the profiler never settled");
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: subject SWITCHES_A_SECOND SECONDS [NAME COMMAND]...");
	long rate = atol(argv[1]), switches = rate * atol(argv[2]);
	pthread_t thread;
	if (pthread_create(&thread, NULL, stuck, NULL))
		errx(1, "pthread_create");

	long bare = game("none", 2000, 0) / 2000;
	long per_thousand_spins = game("none", 2000, 1000) / 2000 - bare;
	long spins = (SECOND / rate - bare) * 1000 / per_thousand_spins;
	if (spins < 0)
		errx(1, "a switch takes %ld ns, which is too long for that rate", bare);
	game("none", switches, spins);

	for (int i = 3; i + 1 < argc; i += 2) {
		pid_t profiler;
		char *command[] = { "sh", "-c", argv[i + 1], NULL };
		if (posix_spawnp(&profiler, "sh", NULL, NULL, command, environ))
			errx(1, "posix_spawn");
		if (!await_attached(profiler))
			continue;
		// Past the profiler's start, and the second for which perf keeps the last one's hooks on.
		sleep(2);
		game(argv[i], switches, spins);
		kill(profiler, SIGINT);
		waitpid(profiler, NULL, 0);
	}
	return 0;
}
