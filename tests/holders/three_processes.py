"""A learner and three holders, each in its own process. Prints the θ that they reach."""

import io
import multiprocessing
import sys

import numpy as np

import radojax as rj


def encode(message):
    buffer = io.BytesIO()
    np.savez(buffer, **message)
    return buffer.getvalue()


def decode(data):
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


def serve(connection, path):
    with np.load(path) as rows:
        holder = rj.Holder(rows["X"], rows["y"])
    while data := connection.recv_bytes():
        connection.send_bytes(encode(holder.answer(decode(data))))


class Remote:
    def __init__(self, connection):
        self.connection = connection

    def answer(self, request):
        self.connection.send_bytes(encode(request))
        assert self.connection.poll(120)
        return decode(self.connection.recv_bytes())


def learn(paths):
    context, remotes = multiprocessing.get_context("spawn"), []
    for path in paths:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, path), daemon=True).start()
        remotes.append(Remote(ours))
    print(*rj.fit_holders(remotes, rj.LOG_EXP, regularizer=rj.Ridge(0.5)).theta)
    for remote in remotes:
        remote.connection.send_bytes(b"")


if __name__ == "__main__":
    learn(sys.argv[1:])
