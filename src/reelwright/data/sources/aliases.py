"""Lists the names that people give to the video, the label, the group and the rest, with the most certain first.

The tables differ because the habits do: `video` is a path in a list and pixels in an array, and `name` is an id only
where no path is.
"""

LIST_ALIASES = {
    "path": "path filepath videopath clippath fullpath relativepath relpath orgvideo videofile videofilename filename "
    "file fname video videoname clip clipname videos files paths framedir framesdir folder directory dir recording "
    "videoid",
    "label": "label labels classname labelname class classes classlabel category categories action activity "
    "behaviour behavior event target tag tags annotation gesture labelid classid classindex categoryid y",
    "group": "group groups groupid groupname subject subjectid person personid participant participantid patient "
    "patientid actor individual signer animalid mouseid userid speakerid session sessionid scene camera cameraid "
    "source recordingid recordingname recordingfile sourcevideo sourcefile sourcerecording originalvideo parentvideo "
    "observationid matchid gameid",
    "split": "split subset set partition phase",
    "start": "start begin onset t0 from in",
    "end": "end stop finish offset t1 to out",
    "duration": "duration durations length",
    "start_frame": "startframe startfrm firstframe",
    "end_frame": "endframe endfrm",
    "youtube_id": "youtubeid",
}
"""These are headings, in lower case and without punctuation."""

RECORDING_HEADINGS = ("recording", "video", "videoid", "videoname", "orgvideo")
"""Beside a more certain heading for the path, these name the recording that a clip was cut from."""

METADATA_WORDS = (
    "id idx index unnamed row no nr number x y z w h width height size resolution bytes mb kb fps bitrate codec "
    "format channels confidence conf prob probability date fold version rater annotator coder observer author box "
    "bbox xmin xmax ymin ymax created modified updated uploaded recorded note notes comment comments description url "
    "license licence"
)
"""A column with one of these words in its heading holds neither times nor labels."""

MEASUREMENT_WORDS = (
    f"{METADATA_WORDS} rate score p peak correct weight rating quality difficulty priority age year month day count "
    "trial take repetition rep lat latitude lon lng longitude temperature temp humidity speed angle distance area "
    "left right top bottom brightness contrast blur sharpness noise motion loudness volume intensity level grade "
    "rank votes views likes price cost mass kg cm mm px depth pressure altitude dose hr bpm bmi iou loss error "
    "people persons objects shape aspect ratio center centre view setup site week season episode block cage valence "
    "arousal"
)
"""A column with one of these words in its heading holds no times. A grade or a shape may well be the label."""

LENGTH_WORDS = "duration length frames seconds minutes"
"""A column with one of these words in its heading may give the length of a whole video."""

EDGE_WORDS = "start begin end stop from to first last off out von bis"
"""A column whose heading ends in one of these words is the start or the end of a clip."""

INTERVAL_WORDS = "segment segments span range interval period"
"""A column with one of these words in its heading may hold a start and an end together."""

TIME_WORDS = (
    "t time tc start begin end stop onset offset frame sec second ms minute pts position zeit "
    "anfang ende début debut fin temps inicio início tiempo inizio tempo "
    "начало конец время 开始 时间 開始 時間"
)
"""A column with one of these words in its heading may hold times. They make a list ambiguous, and assign no role."""

ARRAY_ALIASES = {
    "video": "video videos x clip clips frames data images inputs input sequences features arr0",
    "label": "label labels y class target targets category arr1",
    "id": "id ids name names filename filenames",
    "group": "group groups subject subjects",
    "split": "split splits",
}
"""These are in lower case and without punctuation. A list's names for a label or a group also count, after these."""

RECORD_ALIASES = {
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
"""These are whole keys, in lower case."""
