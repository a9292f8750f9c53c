// A sampler that polls /proc until SIGINT: poller PID HZ
//
// It reads each thread's state, kernel stack and place in user space, and prints a line of folded
// output if the thread is not runnable. /proc has no frame pointer, and so no user stack.
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SECOND = 1000000000, LONGEST = 4096 };

static volatile sig_atomic_t stopped;

static void stop(int signal)
{
	stopped = signal;
}

static char *slurp(DIR *tasks, const char *tid, const char *file, char text[LONGEST])
{
	char path[512];
	snprintf(path, sizeof path, "%s/%s", tid, file);
	int fd = openat(dirfd(tasks), path, O_RDONLY);
	ssize_t length = read(fd, text, LONGEST - 1);
	close(fd);
	text[length > 0 ? length : 0] = 0;
	for (char *at = text; (at = strchr(at, '\n'));)
		*at = ';';
	return text;
}

static void sample(DIR *tasks, const char *tid, long period)
{
	char stat[LONGEST], stack[LONGEST], call[LONGEST], name[16], state;
	if (sscanf(slurp(tasks, tid, "stat", stat), "%*d (%15[^)]) %c", name, &state) != 2 || state == 'R')
		return;
	// Without CAP_SYS_ADMIN there is only the innermost function.
	if (!*slurp(tasks, tid, "stack", stack))
		slurp(tasks, tid, "wchan", stack);
	printf("%s;%s%s %ld\n", name, slurp(tasks, tid, "syscall", call), stack, period);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: poller PID HZ");
	char path[64];
	snprintf(path, sizeof path, "/proc/%s/task", argv[1]);
	DIR *tasks = opendir(path);
	if (!tasks)
		err(1, "%s", path);
	signal(SIGINT, stop);

	long period = SECOND / atol(argv[2]);
	struct timespec next;
	clock_gettime(CLOCK_MONOTONIC, &next);
	while (!stopped) {
		rewinddir(tasks);
		for (struct dirent *task; (task = readdir(tasks));)
			if (task->d_name[0] != '.')
				sample(tasks, task->d_name, period);
		next.tv_sec += (next.tv_nsec + period) / SECOND;
		next.tv_nsec = (next.tv_nsec + period) % SECOND;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
	}
	return 0;
}
