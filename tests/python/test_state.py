"""States, load, and the example."""

import re
import shutil

from harness import SOURCE

HEAT = SOURCE / "python/examples/heat.py"


def test_the_heat_example_is_killed_and_resumes_on_other_ranks(cluster, python):
    whole = python.run(1, HEAT, 60, "--side", 31, namespace="whole", checkpoint_dir="whole").stdout
    cluster.spread()
    assert python.run(2, HEAT, 60, "--side", 31, "--kill-at", 55, check=False).returncode
    assert python.run(3, HEAT, 60, "--side", 31).stdout == whole.replace("steps 0", "steps 50")
    shutil.rmtree(cluster.shm)
    check = """
        import sys, mpipmem
        ours, whole = mpipmem.load("heat.versions"), mpipmem.load("whole/heat.versions")
        assert ours["u"].shape == (31, 31) and ours["u"].any() and ours["step"] == 60
        assert (ours["u"] == whole["u"]).all() and "mpi4py.MPI" not in sys.modules
    """
    python.run(None, python.write(check, preamble=""))


def test_a_crash_leaves_the_last_commit(cluster, python):
    code = """
        with mpipmem.State("s", comm, failsafe="log") as state:
            u, own = state.array("u", (rank + 1, 70000), "f4"), np.zeros(3, int)
            state.add("own", own)
            assert state.array("empty", 0).size == 0 and state.size("absent") is None
            assert (u == state.version).all() and (own == state.version).all()
            if state.version:
                assert state.version == 2 and state.size("own") == 24
                assert state.file("notes").read_text() == f"{rank} 1"
                state.drop()
                sys.exit(print("restored"))
            assert state.file("notes") is None
            while True:
                u += 1
                own += 1
                state.file("notes", "w").write_text(f"{rank} {state.version}")
                if state.version == 2:
                    die()
                state.commit()
    """
    cluster.spread()
    python(2, code, dies=True)
    cluster.lose(1)
    assert python(2, code).stdout.count("restored") == 2
    assert "state" not in cluster.tool("ls").stdout


def test_every_kind_of_cell_is_loaded_whole(python):
    code = """
        kinds = "? i1 u1 i2 u2 i4 u4 i8 u8 q f4 f8 g c8 c16".split()
        opaque = {"half": "f2", "swapped": ">i4", "text": "U3", "record": "i2,f8"}
        whole = np.arange(12).reshape(4, 3)
        with mpipmem.State("s") as state:
            for key, kind in {**{f"a/%41{kind}": kind for kind in kinds}, **opaque}.items():
                block = state.array(
                    key, (2, 3), kind, global_shape=(4, 3), start=(2 * rank, 0), ghosts=(1, 0)
                )
                block[1:-1] = whole[2 * rank : 2 * rank + 2].astype(kind)
            state.add("one", np.ones(0 if rank else 5), global_shape=5)
            state.array("shapeless", 1)
            state.commit()
        arrays = mpipmem.load("s") if rank == 0 else None
        arrays = comm.bcast(arrays)
        for kind in kinds:
            array = arrays.pop(f"a/%41{kind}")
            assert array.dtype == kind and (array == whole.astype(kind)).all(), kind
        for key, kind in opaque.items():
            assert (arrays.pop(key).view(kind) == whole.astype(kind)).all(), kind
        assert arrays.pop("one").tolist() == [1] * 5 and not arrays
        fails(OSError, 'no state "-t"', mpipmem.load, "-t")
        fails(OSError, 'no state "s"', mpipmem.load, "s", namespace="other")
    """
    assert 'such as "shapeless"' in python(2, code).stderr


def test_advice_follows_the_interval(python):
    code = """
        with mpipmem.State("s", interval="2h") as state:
            assert state.advise() == (False, False) and not state.advise()
        with mpipmem.State("s", interval=1) as state:
            while not (advice := state.advise()):
                pass
            assert (advice.commit, advice.stop) == (True, False)
    """
    python(None, code)


def test_an_array_lives_as_long_as_it_is_held(python):
    code = """
        import gc
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for track in ("auto", "mprotect"):
            for end in ("close", "drop", "remove"):
                state = mpipmem.State("s", version="none", track=track)
                view = state.array("u", 1 << 20)[5:][::2]
                view[:] = 1
                state.commit()
                state.remove("u") if end == "remove" else getattr(state, end)()
                state.close()
                del state
                gc.collect()
                view += 1
                assert (view == 2).all()
                before = resident()
                del view
                assert before - resident() > 7 << 20, "the memory is not given back"

        state = mpipmem.State("t", failsafe="checkpoint")
        state.array("u", 1 << 17, global_shape=1 << 17)[:] = 3
        state.add("v", np.full(1 << 17, 4.0), global_shape=1 << 17)
        gc.collect()
        state.commit()
        u = state.array("late", 9)
        del state
        MPI.Finalize()
        u += 1
        arrays = mpipmem.load("t.versions")
        assert (arrays["u"] == 3).all() and (arrays["v"] == 4).all()
    """
    python(None, code)


def test_errors_are_exceptions(python):
    code = """
        import copy, pickle
        from mpipmem import Error, State
        comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)
        error = fails(MPI.Exception, "pmem_failsafe", State, "s", failsafe="lots")
        for number in range(9):
            fails(Error, f"a/{number}", State, f"a/{number}")
        for error in (error, pickle.loads(pickle.dumps(error))):
            assert "lots" in str(error) and error.Get_error_class() == MPI.ERR_INFO_VALUE
        assert comm.Get_errhandler() == MPI.ERRORS_ARE_FATAL
        fails(TypeError, "communicator", State, "s", "world")
        fails(ValueError, "intracommunicator", State, "s", MPI.COMM_NULL)
        fails(ValueError, "null character", State, "s\\0")

        with State("s", comm, failsaef="log") as state:
            array = state.array
            fails(TypeError, "plain data", array, "u", 3, object)
            fails(TypeError, "must be a str", array, 1, 3)
            fails(TypeError, "integer", array, "u", 2.5)
            fails(ValueError, "cannot be (-1,)", array, "u", -1)
            fails(ValueError, "too large", array, "u", (2**40, 2**40))
            fails(Error, "no memory", array, "u", 2**55)
            fails(ValueError, "need a global_shape", array, "u", 3, ghosts=1)
            fails(ValueError, "needs a start", array, "u", 3, global_shape=6)
            fails(ValueError, "2 dimensions", array, "u", (3, 3), global_shape=3)
            fails(ValueError, "contiguous", state.add, "u", np.zeros(4)[::2])
            fails(TypeError, "NumPy array", state.add, "u", [1])
            fails(TypeError, "copied", copy.copy, state)
            array("u", 3, global_shape=7, start=3 * rank)
            fails(Error, '"u"', array, "u", 3)
            fails(Error, '"u"', state.commit)
            state.remove("u")
            array("u", 3, global_shape=6, start=3 * rank)
            state.commit()
        fails(Error, "is closed", state.commit)
        with State("s") as state:
            fails(Error, "version 1", state.array, "u", 3, "i8", global_shape=6, start=3 * rank)
        MPI.Finalize()
        fails(Error, "finalized", State, "s")
    """
    assert "the nearest is pmem_failsafe" in python(2, code).stderr


def test_an_exception_on_some_ranks_does_not_wait_for_the_others(python):
    code = """
        for version, raising in enumerate([(0, 1), (0,), (1,), ()]):
            try:
                with mpipmem.State("s") as state:
                    assert state.version == version
                    state.commit()
                    if rank in raising:
                        raise KeyError
            except KeyError:
                pass
            assert state.closed == (not raising)
        with mpipmem.State("t", failsafe="checkpoint", checkpoint_every=100) as state:
            state.array("u", (), global_shape=())[...] = 5
            state.commit()
            sys.exit()
    """
    assert not python(2, code).stderr
    code = """
        assert mpipmem.load("t.versions") == {"u": 5}
        with mpipmem.State("s") as state:
            if rank == 1:
                raise KeyError("mine alone")
            state.commit()
    """
    result = python.run(2, "-m", "mpi4py", python.write(code), check=False)
    assert result.returncode and re.search("KeyError: 'mine alone'", result.stderr), result
