from pathlib import Path

from cloudrl.manage.importing.paths import find


def test_a_search_of_every_depth_follows_links_but_no_loop(study):
    for name in ("runs/a/ppo_1", "runs/a/ppo_2", "scratch/ppo_3", "beside/ppo_4"):
        Path(name).mkdir(parents=True)
        Path(name, "code").symlink_to("../..")
    Path("runs/b").symlink_to("../scratch")
    Path("runs/0").symlink_to("a")

    found = find("runs/**/{algo}_{seed}")

    assert list(map(str, found.fits)) == ["runs/a/ppo_1", "runs/a/ppo_2", "runs/b/ppo_3"]
    assert len(find("**/ppo_{seed}").fits) == 4
