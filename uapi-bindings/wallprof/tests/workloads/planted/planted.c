/* Programs with one planted cause each. The first argument names the one to run. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t go, held;
static int ends[2], pair[2];

static void ready(void)
{
	puts("ready");
	fflush(stdout);
}

static void spawn(void *(*function)(void *))
{
	pthread_t thread;

	pthread_create(&thread, NULL, function, NULL);
}

KEEP static void receive(int fd)
{
	char bytes[1024];

	(void)!read(fd, bytes, sizeof(bytes));
}

KEEP static void query_inventory(void) { usleep(700000); }
KEEP static void reload_geoip(void) { usleep(220000); }
KEEP static void query_backend(void) { poll(NULL, 0, 4); }

KEEP static void cache_get(void)
{
	pthread_mutex_lock(&cache_lock);
	pthread_mutex_unlock(&cache_lock);
}

/* An HTTP server that is slow to answer. */
static void upstream(const char *path)
{
	struct sockaddr_un at = { .sun_family = AF_UNIX };
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);

	strncpy(at.sun_path, path, sizeof(at.sun_path) - 1);
	umask(0);
	bind(listener, (struct sockaddr *)&at, sizeof(at));
	listen(listener, 8);
	ready();
	for (;;) {
		int client = accept(listener, NULL, NULL);

		receive(client);
		query_inventory();
		dprintf(client, "HTTP/1.0 200 OK\r\n\r\n");
		close(client);
	}
}

static void *reloader(void *unused)
{
	prctl(PR_SET_NAME, "reloader");
	for (;;) {
		sem_wait(&go);
		pthread_mutex_lock(&cache_lock);
		sem_post(&held);
		reload_geoip();
		pthread_mutex_unlock(&cache_lock);
	}
	return unused;
}

/* One request in 200 finds the cache locked. */
static void spike(void)
{
	sem_init(&go, 0, 0);
	sem_init(&held, 0, 0);
	spawn(reloader);
	for (int request = 0; request < 600; request++) {
		if (request % 200 == 150) {
			sem_post(&go);
			sem_wait(&held);
		}
		cache_get();
		query_backend();
	}
}

KEEP static void with_read(int fd) { receive(fd); }
KEEP static void with_poll(int fd) { poll(&(struct pollfd){ fd, POLLIN }, 1, 700); }
KEEP static void with_wait(pid_t child) { waitpid(child, NULL, 0); }

KEEP static void with_epoll(int fd)
{
	struct epoll_event event = { .events = EPOLLIN };
	int set = epoll_create1(0);

	epoll_ctl(set, EPOLL_CTL_ADD, fd, &event);
	epoll_wait(set, &event, 1, 700);
	close(set);
}

/* One descriptor stands for a FIFO and then for a connection. Each wait lasts 0.7 s. */
static void things(void)
{
	struct sockaddr_in at = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	socklen_t size = sizeof(at);
	pid_t child;

	bind(listener, (struct sockaddr *)&at, size);
	listen(listener, 1);
	getsockname(listener, (struct sockaddr *)&at, &size);
	printf("%d\n", ntohs(at.sin_port));
	fflush(stdout);
	mkfifo("settings", 0666);
	fd = open("settings", O_RDWR);
	child = fork();
	if (!child) {
		prctl(PR_SET_NAME, "helper");
		usleep(700000);
		dprintf(fd, "x");
		usleep(2100000);
		_exit(0);
	}
	with_read(fd);
	close(fd);
	fd = socket(AF_INET, SOCK_STREAM, 0);
	connect(fd, (struct sockaddr *)&at, size);
	with_poll(fd);
	with_epoll(fd);
	with_wait(child);
	unlink("settings");
}

static void *hang(void *unused)
{
	with_read(ends[0]);
	return unused;
}

static void *listen_in(void *unused)
{
	recv(pair[0], &unused, 1, 0);
	return unused;
}

/* Eight threads read a pipe and one a socket. Both descriptors then become those of a file. */
static void reused(const char *path)
{
	(void)!pipe(ends);
	for (int i = 0; i < 8; i++)
		spawn(hang);
	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	spawn(listen_in);
	usleep(200000);
	dup2(open(path, O_RDWR), pair[0]);
	dup2(open(path, O_RDWR), ends[0]);
	ready();
	for (;;)
		query_backend();
}

static void *read_from(void *fd)
{
	with_read((long)fd);
	return NULL;
}

static int connection(void)
{
	struct sockaddr_in at = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(at);

	bind(listener, (struct sockaddr *)&at, size);
	listen(listener, 1);
	getsockname(listener, (struct sockaddr *)&at, &size);
	connect(fd, (struct sockaddr *)&at, size);
	printf("TCP 127.0.0.1:%d\n", ntohs(at.sin_port));
	return fd;
}

static int new_pipe(void)
{
	struct stat file;

	(void)!pipe(ends);
	fstat(ends[0], &file);
	printf("pipe %lu\n", file.st_ino);
	return ends[0];
}

static int old_fifo(void)
{
	static char name[] = "fifo-0";

	name[5]++;
	printf("FIFO /tmp/test/%s\n", name);
	return open(name, O_RDWR);
}

/*
 * Two threads read a thing each, and the second's descriptor soon goes to a third thing of that
 * kind, which is new or is older than the waits. It prints the names of all three.
 */
static void swapped(int (*make)(void), int is_older)
{
	long fds[] = { make(), 0 };
	int third = -1;
	pthread_t thread;

	fds[1] = make();
	if (is_older)
		third = make();
	usleep(50000);
	for (int i = 0; i < 2; i++)
		pthread_create(&thread, NULL, read_from, (void *)fds[i]);
	usleep(40000);
	dup2(is_older ? third : make(), fds[1]);
	usleep(700000);
}

KEEP static void with_flock(int fd) { flock(fd, LOCK_EX); }
KEEP static void with_fcntl(int fd) { fcntl(fd, F_SETLKW, &(struct flock){ F_WRLCK }); }

/* Three processes take turns at a file's lock. */
static void turns(void (*take)(int), const char *path)
{
	for (int i = 0; i < 3; i++) {
		if (!fork()) {
			int fd = open(path, O_RDWR | O_CREAT, 0666);

			take(fd);
			query_inventory();
			close(fd);
			_exit(0);
		}
	}
	while (wait(NULL) > 0)
		;
}

int main(int count, char **words)
{
	if (count == 3 && !strcmp(words[1], "upstream"))
		upstream(words[2]);
	else if (count == 3 && !strcmp(words[1], "reused"))
		reused(words[2]);
	else if (count == 2 && !strcmp(words[1], "spike"))
		spike();
	else if (count == 2 && !strcmp(words[1], "things"))
		things();
	else if (count == 4 && !strcmp(words[1], "swapped"))
		swapped(*words[2] == 't' ? connection : *words[2] == 'p' ? new_pipe : old_fifo,
			!strcmp(words[3], "older"));
	else if (count == 3 && !strcmp(words[1], "turns"))
		turns(strcmp(words[2], "flock") ? with_fcntl : with_flock, words[2]);
	else
		return 2;
	return 0;
}
