/* Never run: its functions only lend their addresses, names and lines to made-up stacks. */
void _start(void);

#define FUNCTION(name) void name(void) { _start(); }

static inline __attribute__((always_inline)) void checksum(void)
{
	_start();
}

/* As in all of them, the first instruction is a call. Here it is that of checksum(). */
void parse(void)
{
	checksum();
}

FUNCTION(main)
FUNCTION(serve)
FUNCTION(fetch)
FUNCTION(compress)
FUNCTION(read)
FUNCTION(wait4)
FUNCTION(epoll_wait)
FUNCTION(pthread_cond_wait)
FUNCTION(pthread_mutex_lock)
FUNCTION(__libc_malloc)
FUNCTION(__brk)
FUNCTION(pselect)
FUNCTION(nanosleep)
FUNCTION(poll)
FUNCTION(_ZN11application7storage5TableIlE6insertEv)
FUNCTION(flock)
FUNCTION(fcntl)

/* `loop+1` is its second call. */
void loop(void)
{
	_start();
	_start();
}

FUNCTION(queue_push)

__asm__(".text\n"
	".type _start, @function\n"
	".globl _start\n"
	"_start: .cfi_startproc\n"
	".cfi_undefined rip\n"
	"call _start; hlt\n"
	".cfi_endproc\n"
	".size _start, 6\n");
