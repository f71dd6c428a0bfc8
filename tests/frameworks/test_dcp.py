from evidence import pack_and_compare
from sharded import check_dcp, run_trainer


def test_two_ranks_save_and_resume(mount, plain):
    run_trainer("dcp", "save", plain, mount.path)
    pack_and_compare(mount, plain, differing=[".metadata"])
    check_dcp(mount)
    run_trainer("dcp", "load", plain, mount.path)
