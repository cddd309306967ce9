"""Clips of recordings are called clips where they are counted."""

from drawn import write_video


def test_clips_are_not_called_videos(cli, tmp_path):
    write_video(tmp_path / "day.mp4", 100)
    (listed := tmp_path / "clips.csv").write_text("path,start,end,label\nday.mp4,0,1,a\nday.mp4,1.5,2.5,b\n")
    packed = cli("pack", listed, "--out", tmp_path / "pack")
    assert "Packed 2 clips" in packed.err
    assert ": 2 clips," in packed.out
    assert cli("check", tmp_path / "pack").out.split()[:2] == ["Clips", "2"]
    assert cli("check", tmp_path / "day.mp4").out.split()[:2] == ["Videos", "1"]
