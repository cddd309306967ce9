"""Pieces of the files that BORIS and ELAN export."""

AGGREGATED = "Observation id,Media file,Total length,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)"


def eaf(tiers, origin=0):
    """The slots are named by their milliseconds, and `free` has no time."""
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="{t}" TIME_VALUE="{t}"/>' for t in (1200, 3400, 5000, 7250))
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/My%20Talks/sound.wav" MIME_TYPE="audio/x-wav"/>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/My%20Talks/a.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="{origin}"/>
</HEADER><TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="free"/></TIME_ORDER>
{"".join(f'<TIER TIER_ID="{name}">{"".join(annotations)}</TIER>' for name, annotations in tiers.items())}
</ANNOTATION_DOCUMENT>"""


def annotation(kind, value, **attributes):
    written = " ".join(f'{name.upper()}="{text}"' for name, text in attributes.items())
    return f"<ANNOTATION><{kind} {written}><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></{kind}></ANNOTATION>"


def aligned(key, first, last, value):
    return annotation("ALIGNABLE_ANNOTATION", value, annotation_id=key, time_slot_ref1=first, time_slot_ref2=last)


GESTURES = {"gesture": [aligned("a1", 1200, 3400, "nod"), aligned("a2", 5000, 7250, "shrug")]}
