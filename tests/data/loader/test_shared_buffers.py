"""Workers use their shared memory again, and never while anything can still read it."""

import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import reelwright as rw
from reelwright.data.loader.batches import Loader
from reelwright.data.loader.shared_buffers import BATCHES_KEPT, BufferPool

VALUES = 50_000


def send(pool, number):
    return pickle.loads(ForkingPickler.dumps(pool.send(torch.full((VALUES,), number))))


def test_a_buffer_is_used_again_only_when_its_last_view_is_gone():
    pool = BufferPool(BATCHES_KEPT)
    view = send(pool, 1)[5:].numpy()[::2]
    for number in range(2, 5):
        assert (send(pool, number) == number).all()
    assert (view == 1).all()
    assert len(pool._buffers) == 2
    del view
    both = send(pool, 5), send(pool, 6)
    assert len(pool._buffers) == len(both)


def test_a_worker_forgets_the_buffers_that_are_kept():
    pool = BufferPool(BATCHES_KEPT)
    kept = [send(pool, number) for number in range(9)]
    assert [int(tensor.max()) for tensor in kept] == list(range(9))
    assert len(pool._buffers) == BATCHES_KEPT


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_batch_that_a_forked_process_holds_is_left_alone():
    def report(tensor):
        theirs.recv()
        theirs.send(int(tensor.numpy().max()))  # the threads of torch do not outlast a fork

    pool = BufferPool(BATCHES_KEPT)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=report, args=(send(pool, 1),))
    child.start()  # which drops its arguments
    send(pool, 2)
    ours.send(None)
    assert ours.recv() == 1
    child.join()


def assorted(number):
    large = torch.arange(VALUES).add(number).reshape(10, 50, -1)
    return [large.permute(2, 0, 1), large[:, ::2], torch.tensor(number).bfloat16(), torch.empty(0), large > 99, "text"]


def test_tensors_of_any_kind_arrive_as_they_were_made():
    loader = Loader(assorted, 8 * VALUES, 1, False, False)
    for number, batch in enumerate(loader.load(range(8))):
        *tensors, text = assorted(number)
        assert batch[-1] == text
        torch.testing.assert_close(batch[:-1], tensors, rtol=0, atol=0)
        assert batch[0].stride() == tensors[0].stride()
    loader.close()


@pytest.mark.parametrize("transform", [None, torch.Tensor.float])
def test_what_a_user_keeps_of_a_batch_is_never_overwritten(shapes, transform):
    clips = rw.ClipDataset(shapes, 4, size=48, transform=transform)
    loader = rw.clip_loader(clips, 2, workers=1)
    next(iter(loader))  # the batches that are then on their way are dropped
    kept = {number: batch.frames[1].numpy() for number, batch in enumerate(loader) if number % 3 == 0}
    assert len(list(loader)) == 20
    loader.close()
    assert all(np.array_equal(frames, clips[2 * number + 1].frames) for number, frames in kept.items())
