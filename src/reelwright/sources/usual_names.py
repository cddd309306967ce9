"""The names that people give to the video, the label, the group and the rest. In each text, the surest comes first.

The tables differ because the habits do: `video` is a path in a list and pixels in an array, and `name` is an id only
where no path is.
"""

IN_LISTS = {
    "path": "path filepath videopath clippath fullpath relativepath relpath orgvideo videofile videofilename filename "
    "file fname video videoname clip clipname videos files paths framedir framesdir folder directory dir recording "
    "videoid",
    "label": "label labels classname labelname class classes classlabel category categories action activity "
    "behaviour behavior event target tag tags annotation gesture labelid classid classindex categoryid y",
    "group": "group groups groupid groupname subject subjectid person personid participant participantid patient "
    "patientid actor session sessionid scene camera cameraid source recordingid",
    "split": "split subset set partition phase",
    "start": "start begin onset from in",
    "end": "end stop finish offset to out",
    "duration": "duration durations length",
    "start_ms": "startms",
    "end_ms": "endms",
    "duration_ms": "durationms",
    "start_frame": "startframe startfrm firstframe",
    "end_frame": "endframe",
    "youtube_id": "youtubeid",
}
"""Headings, in lower case and without punctuation."""

IN_ARRAYS = {
    "video": "video videos x clip clips frames data images inputs input sequences features arr0",
    "label": "label labels y class target targets category arr1",
    "id": "id ids name names filename filenames",
    "group": "group groups subject subjects",
    "split": "split splits",
}
"""Spelt likewise. A list's names for a label or a group also count, after these."""

IN_RECORDS = {
    "video": "image/encoded video data frames video/encoded video_raw clip images image rgb mean_rgb features",
    # DMVR numbers its classes anew for each file that it writes, so only the text can be trusted.
    "label": "clip/label/text clip/label/string clip/label/index label labels class_name class "
    "category target image/class/text image/class/label action y",
    "id": "video/filename name video_id id filename path example/id",
    "group": "group",
    "split": "split",
    "masks": "segmentation/object/encoded segmentation/class/encoded",
    "fps": "image/frame_rate fps frame_rate",
}
"""Whole keys, in lower case."""
