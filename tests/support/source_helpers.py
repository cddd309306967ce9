"""Makes empty files for the readers to list, and describes the examples that they find."""


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def described(data):
    return [(example.id, example.labels, example.group, example.split) for example in data]
