/* Stacks that are hard to unwind. Each case sleeps for 0.5 s, most of them in leaf(). */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) void
#define INLINED static inline __attribute__((always_inline)) void
/* Keeps a call from becoming a jump. */
#define CALL(call) do { call; __asm__ volatile("" ::: "memory"); } while (0)

FUNCTION leaf(void *unused)
{
	CALL(nanosleep(&(struct timespec){ .tv_nsec = 500000000 }, NULL)); /* line of leaf */
}

INLINED inner_inline(void)
{
	CALL(leaf(NULL)); /* line of inner_inline */
}

INLINED outer_inline(void)
{
	CALL(inner_inline()); /* line of outer_inline */
}

FUNCTION holder(int size)
{
	CALL(outer_inline()); /* line of holder */
}

FUNCTION realigned(int size)
{
	_Alignas(64) char aligned[64];
	char variable[size];

	__asm__ volatile("" :: "r"(aligned), "r"(variable) : "memory");
	CALL(leaf(variable));
}

FUNCTION handler(int signal)
{
	CALL(leaf(NULL));
}

/* From glibc 2.41 on, pause() has helpers below it. */
#define await_signal() syscall(SYS_ppoll, NULL, 0, NULL, NULL)

FUNCTION interrupted(int size)
{
	signal(SIGALRM, handler);
	ualarm(1000, 0);
	CALL(await_signal());
}

FUNCTION on_another_stack(int size)
{
	stack_t stack = { .ss_sp = malloc(65536), .ss_size = 65536 };

	sigaltstack(&stack, NULL);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, NULL);
	ualarm(1000, 0);
	CALL(await_signal());
}

/* vfork() keeps its return address in a register while the parent waits. */
FUNCTION vforker(int size)
{
	if (vfork() == 0) {
		leaf(NULL);
		_exit(0);
	}
}

FUNCTION coroutine(void)
{
	CALL(leaf(NULL));
}

FUNCTION switcher(int size)
{
	ucontext_t back, away;

	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = malloc(65536), .ss_size = 65536 };
	away.uc_link = &back;
	makecontext(&away, coroutine, 0);
	CALL(swapcontext(&back, &away));
}

/* As large as the frame in which libuv polls, and as untouched. */
FUNCTION roomy(int size)
{
	char room[16000];

	CALL(leaf(room));
}

FUNCTION never_returns(int size)
{
	leaf(NULL);
	exit(0);
}

#ifdef __x86_64__
/*
 * As OpenSSL's AVX2 hashes do, keeps the old stack pointer in the frame and just below it, and
 * describes only the copy below.
 */
void below_the_stack(int size);
__asm__(".globl below_the_stack; .type below_the_stack, @function; below_the_stack:\n"
	".cfi_startproc\n"
	"mov %rsp, %rdx; .cfi_def_cfa_register %rdx\n"
	"sub $256, %rsp; and $-256, %rsp\n"
	"movq $0, (%rsp); movq $500000000, 8(%rsp); mov %rdx, 16(%rsp); mov %rdx, -8(%rsp)\n"
	".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n" /* CFA = *(rsp - 8) + 8 */
	"mov %rsp, %rdi; xor %esi, %esi; xor %edx, %edx; mov $35, %eax; syscall\n"
	"mov 16(%rsp), %rsp; .cfi_def_cfa %rsp, 8\n"
	"ret\n"
	".cfi_endproc; .size below_the_stack, . - below_the_stack");

/* Tables that are wrong: they put the return address where a function pointer is. */
void misdescribed(int size);
__asm__(".globl misdescribed; .type misdescribed, @function; misdescribed:\n"
	".cfi_startproc\n"
	"lea holder + 1(%rip), %rax; push %rax; call leaf; pop %rax; ret\n"
	".cfi_endproc; .size misdescribed, . - misdescribed");
#endif

static void *nothing(void *unused)
{
	return NULL;
}

/* Spends its time in the loader, in clone3(), and in exec and exit. */
FUNCTION storm(int size)
{
	for (int i = 0; i < 40; i++) {
		pthread_t thread;
		pid_t child;

		pthread_create(&thread, NULL, nothing, NULL);
		pthread_join(thread, NULL);
		if (i % 2)
			posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){ "frames", NULL }, environ);
		else if (fork() == 0)
			execl("/proc/self/exe", "frames", NULL);
		wait(NULL);
	}
}

FUNCTION outer(void (*function)(int), int size)
{
	CALL(function(size));
}

FUNCTION outermost(void (*function)(int), int size)
{
	CALL(outer(function, size));
}

/* Runs the cases that the arguments name. */
int main(int argc, char **argv)
{
#define CASE(function) if (!strcmp(*argv, #function)) CALL(outermost(function, 50 * argc))
	while (*++argv) {
		CASE(holder);
		CASE(realigned);
		CASE(interrupted);
		CASE(on_another_stack);
		CASE(vforker);
		CASE(switcher);
		CASE(roomy);
		CASE(never_returns);
#ifdef __x86_64__
		CASE(below_the_stack);
		CASE(misdescribed);
#endif
		CASE(storm);
	}
	return 0;
}
