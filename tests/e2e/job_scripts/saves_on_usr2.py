"""Waits until it is told to save."""

import signal

signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
print("training", flush=True)
signal.sigwait({signal.SIGUSR2})
print("saved", flush=True)
