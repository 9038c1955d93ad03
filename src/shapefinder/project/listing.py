"""Opens a directory of photos together with its project."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from shapefinder.core.data.frame_source import FrameSource
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.core.runtime.progress import Progress, Steps
from shapefinder.io.discovery import list_images
from shapefinder.io.images.clips import group_clips
from shapefinder.io.images.frames import describe_truncated_videos
from shapefinder.project.frame_list import FrameList
from shapefinder.project.frames import list_photo_frames
from shapefinder.project.merging import merge_nested_projects
from shapefinder.project.relinking import relink_records
from shapefinder.project.store import Project
from shapefinder.project.user_data import open_directory_project


class DirectoryListing(NamedTuple):
    """A directory's project and frames. `messages` name what was skipped, damaged, merged or relinked."""

    directory: Path
    project: Project
    frames: FrameList
    messages: list[str]


def open_directory(
    directory: Path, project: Project | None = None, paths: Sequence[Path] = ()
) -> Steps[DirectoryListing]:
    """List the frames under `directory`, and load the work on them. Nothing is written.

    Parameters
    ----------
    directory : Path
    project : Project, optional
        The directory's project, if it is already open.
    paths : sequence of Path, optional
        The only files in `directory` to list.
    """
    yield Progress("Looking for photos", 0)
    project = project or open_directory_project(directory)
    listing = list_images(paths or [directory])
    if not listing.images:
        raise ShapefinderError(
            " ".join([f"{directory}: no photos here or in its subdirectories.", *listing.describe_skipped()])
        )
    messages = project.refresh()
    merge_messages, separate_directories = merge_nested_projects(project, listing.images)
    frames: list[FrameSource] = []
    # Resolving each photo's path would take a quarter of the time.
    get_prefix = cache(lambda parent: project.get_photo_name(parent / "_").removesuffix("_"))
    for index, path in enumerate(listing.images):
        if not any(path.parent.resolve().is_relative_to(other) for other in separate_directories):
            frames += list_photo_frames(project, path, get_prefix(path.parent) + path.name)
        yield Progress("Listing photos", index / len(listing.images))
    if not frames:
        raise ShapefinderError(" ".join(merge_messages))
    project.clips.register_clips(group_clips(frames).clips)
    messages += [clip.state.error for clip in project.clips.list_clips() if clip.state.error]
    messages += [*merge_messages, *relink_records(project), *listing.describe_skipped()]
    messages += describe_truncated_videos(listing.images)
    return DirectoryListing(directory, project, FrameList(frames), list(dict.fromkeys(messages)))
