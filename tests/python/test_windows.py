"""Persistent windows."""


def test_a_window_comes_back_after_a_crash(cluster, python):
    code = """
        win = mpipmem.Window.allocate("halo", 16, comm, disp_unit=8, failsafe="log")
        own = np.zeros((2, 2))
        created = mpipmem.Window.create("own", own, failsafe="log")
        assert isinstance(win, MPI.Win) and win.Get_info()["pmem_name"] == "halo"
        cells, other = win.array(float), 1 - rank
        if win.version:
            assert (win.version, cells.tolist()) == (5, [other + 1, 40 + other]), cells
            assert created.version == 1 and (own == 7).all()
            created.Free()
            fails(mpipmem.Error, "in use", mpipmem.Window.delete, "halo")
            win.Free()
            mpipmem.Window.delete("halo")
            win = mpipmem.Window.allocate("halo", 8)
            assert win.version == 0 and not win.array().any()
            sys.exit(print("restored"))

        own[:] = 7
        created.Fence_persist()
        win.Fence()
        win.Put(np.array([rank + 1.0]), other, 0)
        win.Fence_persist(MPI.MODE_NOSUCCEED)
        peer = comm.group.Incl([other])
        for end in (win.Wait_persist, win.Test_persist):
            win.Post(peer)
            win.Start(peer)
            win.Put(np.array([9.0]), other, 1)
            win.Complete()
            while end() is False:
                pass
        comm.Barrier()
        win.Lock(other)
        win.Flush_persist(other)
        win.Put(np.array([40.0 + rank]), other, 1)
        win.Unlock_persist(other)
        comm.Barrier()
        cells[:] = own[:] = -1
        die()
    """
    cluster.spread()
    python(2, code, dies=True)
    cluster.lose(0)
    assert python(2, code).stdout.count("restored") == 2


def test_memory_outlives_its_window_and_errors_are_exceptions(cluster, python):
    code = """
        import gc
        from mpipmem import Error, Window
        win = Window.allocate("w", 1 << 20)
        array, buffer = win.array("i4"), np.frombuffer(win.tomemory(), "u1")
        array[:] = 1
        win.Fence_persist()
        fails(Error, "RMA", win.Wait_persist)
        win.Free()
        fails(Error, "has been freed", win.Fence_persist)
        fails(Error, "has been freed", win.Free)
        win.free()
        del win
        gc.collect()
        assert (array == 1).all()
        del array
        gc.collect()
        assert buffer.sum() == 1 << 18

        fails(Error, "size", Window.allocate, "w", 8)
        fails(Error, "pmem_flush", Window.allocate, "x", 8, flush="often")
        fails(ValueError, "needs a name", Window.allocate, "", 8)
        fails(ValueError, "contiguous", Window.create, "x", np.zeros(4)[::2])
        assert Window.allocate("empty", 0).array().size == 0

        Window.allocate("left", 8, failsafe="checkpoint", checkpoint_every=9).Fence_persist()
    """
    python(None, code)
    assert "version 1" in cluster.tool("verify", "left").stdout
