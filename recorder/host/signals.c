#include "recorder/host/signals.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/time.h>

#include "recorder/host/exit_status.h"

/* SIGINT must work in a background job, and an ignored SIGCHLD would lose the command's status. */
static const struct {
	int number;
	void (*handler)(int);
} changes[SIGNALS_CHANGED] = {
	{ SIGINT, SIG_DFL }, { SIGCHLD, SIG_DFL }, { SIGPIPE, SIG_IGN }, { SIGXFSZ, SIG_IGN }
};

int signals_take(struct signals *signals, struct error *err)
{
	struct sigaction hangup;

	/* A blocked signal is queued even if it is ignored. So under nohup SIGHUP is left alone. */
	sigemptyset(&signals->taken);
	sigaddset(&signals->taken, SIGINT);
	sigaddset(&signals->taken, SIGTERM);
	sigaddset(&signals->taken, SIGUSR2);
	sigaddset(&signals->taken, SIGCHLD);
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals->taken, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals->taken, &signals->original_mask);
	for (size_t i = 0; i < SIGNALS_CHANGED; i++)
		sigaction(changes[i].number,
			  &(struct sigaction){ .sa_handler = changes[i].handler },
			  &signals->original_actions[i]);
	signals->fd = signalfd(-1, &signals->taken, SFD_CLOEXEC | SFD_NONBLOCK);
	return signals->fd < 0 ? error_set(err, errno, "cannot make a descriptor for signals") : 0;
}

void signals_done(struct signals *signals)
{
	fd_close(&signals->fd);
}

int signals_next(const struct signals *signals)
{
	struct signalfd_siginfo info;

	return read(signals->fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

void signals_allow_death(const struct signals *signals, bool allow)
{
	sigset_t fatal = signals->taken;

	sigdelset(&fatal, SIGCHLD);
	sigdelset(&fatal, SIGUSR2);
	pthread_sigmask(allow ? SIG_UNBLOCK : SIG_BLOCK, &fatal, NULL);
}

static void on_deadline(int number UNUSED)
{
	static const char message[] =
		"lrec: a write is stuck, so lrec ends without waiting for it\n";

	/* Standard error may be the very pipe that is full. */
	if (poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, 0) == 1)
		(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILED);
}

void signals_set_deadline(uint64_t ns)
{
	struct itimerval timer = { .it_value = { (time_t)(ns / NS_PER_SEC),
						 (suseconds_t)(ns % NS_PER_SEC / 1000) } };
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, SIGALRM);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_deadline }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &only, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
}

void signals_restore(const struct signals *signals)
{
	for (size_t i = 0; i < SIGNALS_CHANGED; i++)
		sigaction(changes[i].number, &signals->original_actions[i], NULL);
	sigprocmask(SIG_SETMASK, &signals->original_mask, NULL);
}

void signals_die_by(int number)
{
	sigset_t only;

	prctl(PR_SET_DUMPABLE, 0);
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
	sigemptyset(&only);
	sigaddset(&only, number);
	pthread_sigmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	/* The first process of a container is immune to its own signals. */
	_exit(128 + number);
}
