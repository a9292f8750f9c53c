/* Workloads that are hard on a recorder. Most print the nanoseconds that their threads lived. */
#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>

static int64_t born;

static void tell_truth(int64_t others)
{
	printf("%lld\n", (long long)(others + now(CLOCK_MONOTONIC) - born));
	fflush(stdout);
}

FRAME void *idle(void *unused)
{
	for (;;)
		pause();
}

FRAME void *poll_every_10_ms(void *unused)
{
	for (;;)
		doze(10 * MS);
}

/* Two of these on an idle CPU make 1,000 switches a second. */
FRAME void *nap_for_4_ms(void *unused)
{
	for (;;)
		doze(4 * MS);
}

FRAME void commit(const char *path, int times)
{
	int file = open(path, O_WRONLY | O_CREAT, 0600);

	while (times--)
		must(write(file, "entry\n", 6) == 6 && !fsync(file));
}

/* Threads that all end at once, with their process. */
FRAME void pool(void *(*body)(void *), int threads, int64_t ns)
{
	int64_t ages = 0;

	for (int i = 0; i < threads; i++) {
		start(body, "member");
		ages -= now(CLOCK_MONOTONIC) - born;
	}
	doze(ns);
	tell_truth(ages + threads * (now(CLOCK_MONOTONIC) - born));
	_exit(0);
}

/* Processes that each run a program for 20 ms, fifty at a time. */
FRAME void storm(char *program, int processes)
{
	int64_t *births = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int64_t ends = 0;
	int pipe_ends[2];

	must(!pipe(pipe_ends));
	for (int i = 0; i < processes + 50; i++) {
		int64_t end;

		if (i >= 50) {
			must(read(pipe_ends[0], &end, 8) == 8 && wait(NULL) > 0);
			ends += end - born;
		}
		if (i >= processes)
			continue;
		if (!fork()) {
			__atomic_add_fetch(births, now(CLOCK_MONOTONIC) - born, __ATOMIC_RELAXED);
			dup2(pipe_ends[1], 1);
			execlp(program, program, "brief", NULL);
			abort();
		}
	}
	tell_truth(ends - *births);
}

FRAME void brief(void)
{
	int64_t end;

	doze(20 * MS);
	end = now(CLOCK_MONOTONIC);
	_exit(write(1, &end, 8) != 8);
}

/* Two threads pass a byte back and forth. It prints the nanoseconds for each switch. */
static int there[2], back[2];

FRAME void *pong(void *unused)
{
	char byte;

	while (read(there[0], &byte, 1) == 1)
		must(write(back[1], &byte, 1) == 1);
	return NULL;
}

FRAME void ping(int rounds)
{
	char byte = 0;

	must(!pipe(there) && !pipe(back));
	start(pong, "pong");
	born = now(CLOCK_MONOTONIC);
	for (int i = 0; i < rounds; i++)
		must(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
	printf("%lld\n", (long long)(now(CLOCK_MONOTONIC) - born) / rounds / 2);
}

/* Half of its running time is in the kernel, and half in its own code. */
FRAME void in_the_kernel(int64_t ns)
{
	static char zeros[1 << 16];
	int64_t end = now(CLOCK_MONOTONIC) + ns;
	int device = open("/dev/zero", O_RDONLY);

	while (now(CLOCK_MONOTONIC) < end)
		must(read(device, zeros, sizeof(zeros)) > 0);
	close(device);
}

FRAME void halves(void)
{
	for (int i = 0; i < 20; i++) {
		spin(25 * MS);
		in_the_kernel(25 * MS);
	}
}

FRAME void in_short_runs(void)
{
	for (int i = 0; i < 100; i++) {
		spin(MS / 10);
		doze(MS / 10);
	}
}

FRAME void in_one_long_run(void)
{
	spin(30 * MS);
	doze(MS / 10);
}

/* It prints the short runs' share of its CPU time. */
FRAME void runs(int rounds)
{
	int64_t in_short = 0;

	while (rounds--) {
		in_short -= now(CLOCK_THREAD_CPUTIME_ID);
		in_short_runs();
		in_short += now(CLOCK_THREAD_CPUTIME_ID);
		in_one_long_run();
	}
	printf("%f\n", (double)in_short / now(CLOCK_THREAD_CPUTIME_ID));
}

/* A thread sleeps on a stack that has a secret right above it, in the same mapping. */
FRAME void *sleep_below_a_secret(void *unused)
{
	doze(300 * MS);
	return NULL;
}

FRAME void neighbours(void)
{
	enum { SIZE = 1 << 18 };
	char *memory = malloc(2 * SIZE);
	pthread_attr_t attr;
	pthread_t thread;

	for (int i = 0; i < 4096; i++)
		memory[SIZE + i] = "HUNTER2 "[i % 8] | 0x20;
	pthread_attr_init(&attr);
	pthread_attr_setstack(&attr, memory, SIZE);
	must(!pthread_create(&thread, &attr, sleep_below_a_secret, NULL));
	pthread_exit(NULL);
}

static __thread volatile char private[16];

FRAME void coroutine(void)
{
	spin(100 * MS);
	doze(100 * MS);
}

/* Secrets lie above a coroutine's stack, and above the thread's in its own storage. */
FRAME void *switch_stacks(void *unused)
{
	enum { SIZE = 1 << 14 };
	char *memory = malloc(2 * SIZE);
	ucontext_t home, away;

	for (int i = 0; i < SIZE; i++)
		memory[SIZE + i] = private[i % 16] = "HUNTER2 "[i % 8] | 0x20;
	doze(100 * MS);
	must(!getcontext(&away));
	away.uc_stack = (stack_t){ .ss_sp = memory, .ss_size = SIZE };
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	must(!swapcontext(&home, &away));
	return NULL;
}

/* Code that holds a key keeps it out of core dumps, which splits the stack's mapping.
 * The alignment makes the frame's size vary. */
FRAME void keyed(void)
{
	char key[4096] __attribute__((aligned(4096)));

	must(!madvise(key, sizeof(key), MADV_DONTDUMP));
	ready();
	doze(100 * SECOND);
}

/* Without randomisation, the next program's stack begins within this one's environment. */
FRAME void retitle_then_exec(char **argv)
{
	if (!(personality(ADDR_NO_RANDOMIZE) & ADDR_NO_RANDOMIZE))
		execvp(argv[0], argv);
	argv[1] = NULL;
	doze(100 * MS);
	execle("/proc/self/exe", "loads", "doze", "1000", NULL, argv + 1);
	abort();
}

/* At SIGINT it takes a second to save its work. */
static volatile sig_atomic_t asked;

static void ask(int signal)
{
	asked = signal;
}

FRAME void save(void)
{
	doze(SECOND);
	fclose(fopen("saved", "w"));
}

FRAME void saver(void)
{
	signal(SIGINT, ask);
	fclose(fopen("started", "w"));
	while (!asked)
		doze(10 * MS);
	save();
	exit(5);
}

/* Runs a command as a job, and sends it what a terminal sends for Ctrl-C. */
static int keyboard(char **command)
{
	pid_t job = fork();
	int status;

	if (!job) {
		setpgid(0, 0);
		signal(SIGINT, SIG_DFL);
		execvp(command[0], command);
		abort();
	}
	while (unlink("started"))
		doze(10 * MS);
	doze(500 * MS);
	kill(-job, SIGINT);
	waitpid(job, &status, 0);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* A fixed amount of work. It prints the nanoseconds that it took. */
FRAME void work(long instructions)
{
	/* An emulator is far quicker over these than over the two of the loop. */
	for (long rounds = instructions / 500; rounds; rounds--)
		__asm__ volatile(".rept 498; nop; .endr");
	tell_truth(0);
}

/* Runs a command, and prints the nanoseconds of CPU time that it and its children took. */
static int cpu_time(char **command)
{
	struct rusage used;
	int status;

	if (!fork()) {
		dup2(2, 1);
		execvp(command[0], command);
		abort();
	}
	wait4(-1, &status, 0, &used);
	timeradd(&used.ru_utime, &used.ru_stime, &used.ru_utime);
	printf("%lld\n", used.ru_utime.tv_sec * SECOND + used.ru_utime.tv_usec * 1000);
	return status != 0;
}

/* Built as a library too, which the program loads and deletes. */
FRAME void plugin_waits(void)
{
	ready();
	doze(100 * SECOND);
	abort();
}

FRAME void load_and_delete(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);

	must(library && !unlink(path));
	((void (*)(void))dlsym(library, "plugin_waits"))();
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	int number = argc > 2 ? atoi(argv[2]) : 0;
	int64_t ns = argc > 3 ? atoi(argv[3]) * MS : 0;

	born = now(CLOCK_MONOTONIC);
	if (!strcmp(name, "real-time")) {
		must(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 2 }));
		return main(argc - 1, argv + 1);
	}
	if (!strcmp(name, "pool"))
		pool(idle, number, ns);
	else if (!strcmp(name, "pollers"))
		pool(poll_every_10_ms, number, ns);
	else if (!strcmp(name, "nappers"))
		pool(nap_for_4_ms, number, ns);
	else if (!strcmp(name, "commit"))
		commit(argv[3], number);
	else if (!strcmp(name, "storm"))
		storm(argv[0], number);
	else if (!strcmp(name, "brief"))
		brief();
	else if (!strcmp(name, "ping"))
		ping(number);
	else if (!strcmp(name, "work"))
		work(number * MS);
	else if (!strcmp(name, "cpu"))
		return cpu_time(argv + 2);
	else if (!strcmp(name, "now"))
		printf("%lld\n", (long long)born);
	else if (!strcmp(name, "spin"))
		spin(number * MS);
	else if (!strcmp(name, "doze"))
		doze(number * MS);
	else if (!strcmp(name, "halves"))
		halves();
	else if (!strcmp(name, "runs"))
		runs(number);
	else if (!strcmp(name, "neighbours"))
		neighbours();
	else if (!strcmp(name, "coroutine"))
		pthread_join(start(switch_stacks, "switcher"), NULL);
	else if (!strcmp(name, "keyed"))
		keyed();
	else if (!strcmp(name, "retitle"))
		retitle_then_exec(argv);
	else if (!strcmp(name, "saver"))
		saver();
	else if (!strcmp(name, "keyboard"))
		return keyboard(argv + 2);
	else if (!strcmp(name, "plugin"))
		load_and_delete(argv[2]);
	else if (!strcmp(name, "wait"))
		plugin_waits();
	else
		return 2;
	return 0;
}
