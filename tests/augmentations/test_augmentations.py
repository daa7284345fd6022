import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from offline_rep.augmentations import AUGMENTATIONS, AugmentationPipeline
from offline_rep.augmentations.color import LUMA_WEIGHTS
from offline_rep.augmentations.warp import warp_images
from offline_rep.core.batch import SequenceSpec
from offline_rep.core.specs import ActionSpace, DataSpec, Field
from offline_rep.envs.procgen import ACTIONS
from offline_rep.nn.rng import RandomStream
from offline_rep.utils.errors import InputError
from tests.support.agents import make_random_dataset, sample_batch


def make_augmentation(name, **options):
    return AUGMENTATIONS[name](**options)


def apply_augmentation(name, images, **options):
    return make_augmentation(name, **options)(tf.constant(images), RandomStream(0)).numpy()


def repeat_random_image(count, shape=(8, 10, 3), low=0, high=256):
    image = np.random.default_rng(0).integers(low, high, shape, dtype=np.uint8)
    return np.repeat(image[None], count, axis=0)


def find_patch_offsets(image, patches):
    """Returns the (row, column) of each patch, which must occur exactly once in `image`."""
    windows = np.lib.stride_tricks.sliding_window_view(image, patches.shape[1:])[:, :, 0]
    matches = [np.argwhere((windows == patch).all(axis=(2, 3, 4))) for patch in patches]
    assert all(len(offsets) == 1 for offsets in matches)
    return [tuple(offsets[0]) for offsets in matches]


@pytest.mark.parametrize(("name", "mode"), [("image_aug", "symmetric"), ("random_shift", "edge")])
def test_shift_crops_padded_image_per_sample(name, mode):
    images = repeat_random_image(300)
    padded = np.pad(images[0], [(2, 2), (2, 2), (0, 0)], mode)
    offsets = find_patch_offsets(padded, apply_augmentation(name, images, padding=2))
    assert set(offsets) == set(itertools.product(range(5), range(5)))


def test_image_aug_crop_size_sets_shape_and_evaluation_crops_center():
    images = repeat_random_image(2, (64, 64, 3))
    assert apply_augmentation("image_aug", images, crop_size=68).shape == (2, 68, 68, 3)
    np.testing.assert_array_equal(
        make_augmentation("image_aug", crop_size=68).apply_for_evaluation(tf.constant(images)),
        np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "symmetric"),
    )


@pytest.mark.parametrize(
    "name", ["random_shift", "color_jitter", "grayscale", "sharpness", "perspective"]
)
def test_probability_sets_fraction_of_augmented_samples(name):
    images = repeat_random_image(1000)
    augmented = apply_augmentation(name, images, probability=0.3)
    max_difference = np.abs(augmented - images.astype(float)).max((1, 2, 3))
    assert np.mean(max_difference > 0.1) == pytest.approx(0.3, abs=0.05)


def test_subpixel_shift_interpolates_a_ramp():
    ramps = np.stack(np.meshgrid(np.arange(6.0), np.arange(6.0)), axis=-1)
    shifted = apply_augmentation("subpixel_shift", np.float32([ramps] * 200), max_shift=0.5)
    shifts = (shifted - ramps)[:, 1:-1, 1:-1]
    np.testing.assert_allclose(shifts, shifts[:, :1, :1] + 0 * shifts, atol=1e-5)
    assert -0.5 <= shifts.min() < -0.45 and 0.45 < shifts.max() <= 0.5
    assert abs(np.corrcoef(shifts[:, 0, 0].T)[0, 1]) < 0.2


def test_grayscale_treats_each_frame_of_a_stack_as_rgb():
    images = repeat_random_image(1, (4, 4, 6))
    expected = np.repeat(images.reshape(1, 4, 4, 2, 3) @ LUMA_WEIGHTS, 3, axis=-1)
    np.testing.assert_allclose(
        apply_augmentation("grayscale", images, probability=1.0), expected, rtol=1e-5
    )


@pytest.mark.parametrize("kind", ["brightness", "contrast", "saturation"])
def test_color_jitter_scales_distance_from_reference(kind):
    images = repeat_random_image(200, low=80, high=170)
    gray = (images[0] @ LUMA_WEIGHTS)[..., None]
    reference = {"brightness": 0.0, "contrast": gray.mean(), "saturation": gray}[kind]
    options = dict.fromkeys(["brightness", "contrast", "saturation"], 0.0) | {kind: 0.4}
    after = apply_augmentation("color_jitter", images, probability=1.0, **options) - reference
    before = images[0].astype(float) - reference
    factors = (after * before).sum((1, 2, 3)) / (before**2).sum()
    np.testing.assert_allclose(after, factors[:, None, None, None] * before, atol=1e-2)
    assert 0.6 <= factors.min() < 0.65 and 1.35 < factors.max() <= 1.4


def test_sharpness_matches_a_convolution():
    images = repeat_random_image(1)
    kernel = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[None, ..., None] / 13
    expected = np.clip(2.0 * images - ndimage.convolve(images.astype(float), kernel), 0, 255)
    actual = apply_augmentation("sharpness", images, probability=1.0)
    np.testing.assert_allclose(actual[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-3)


def test_warp_matches_scipy():
    image = repeat_random_image(1, (8, 10, 1))
    matrix = np.array([[0.9, -0.4, 1.0], [0.3, 1.2, -0.5], [0.02, -0.01, 1.0]], np.float32)
    y, x = np.mgrid[:8, :10]
    source = np.einsum("ij,jhw->ihw", matrix, [x - 4.5, y - 3.5, np.ones_like(x)])
    coordinates = [source[1] / source[2] + 3.5, source[0] / source[2] + 4.5]
    expected = ndimage.map_coordinates(
        image[0, ..., 0].astype(float), coordinates, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(
        warp_images(tf.constant(image), matrix[None])[0, ..., 0], expected, atol=1e-2
    )


def test_rotation_preserves_radius_and_covers_angle_range():
    images = np.zeros((200, 41, 41, 1), np.uint8)
    images[:, 19:22, 34:37] = 255
    centroids = [
        ndimage.center_of_mass(image[..., 0]) for image in apply_augmentation("rotation", images)
    ]
    y, x = (np.array(centroids) - 20).T
    np.testing.assert_allclose(np.hypot(x, y), 15, atol=0.1)
    angles = np.degrees(np.arctan2(y, x))
    assert -15.3 < angles.min() < -13 and 13 < angles.max() < 15.3


def test_perspective_shrinks_image_area_and_preserves_interior():
    images = np.full((100, 40, 60, 1), 1, np.uint8)
    actual = apply_augmentation("perspective", images, probability=1.0)[..., 0]
    np.testing.assert_allclose(actual[:, 5:-5, 7:-7], 1, atol=1e-4)
    assert actual.mean() == pytest.approx(0.9**2, abs=0.02)


def test_resize_and_crop_matches_tensorflow():
    images = repeat_random_image(2, (16, 24, 3))
    expected = tf.image.resize(images, (8, 12), antialias=True)[:, :, 2:10]
    np.testing.assert_allclose(
        apply_augmentation("resize_and_crop", images, size=8), expected, atol=1e-2
    )


def test_flip_mirrors_frames_and_actions_per_window():
    dataset = make_random_dataset(ACTIONS, shape=(4, 4, 3))
    batch = sample_batch(dataset, SequenceSpec(2, (0, 2)), 64)
    pipeline = AugmentationPipeline([make_augmentation("flip")], dataset.spec)
    augmented = pipeline.augment_sequences(batch, RandomStream(0))
    is_flipped = np.any(
        augmented.observation[0]["observation"] != batch.observation[0]["observation"], (1, 2, 3)
    )
    assert 16 < is_flipped.sum() < 48
    for offset in (0, 2):
        expected = batch.observation[offset]["observation"].numpy()
        expected[is_flipped] = expected[is_flipped, :, ::-1]
        np.testing.assert_array_equal(augmented.observation[offset]["observation"], expected)
    mirrored_actions = {0: 6, 1: 7, 2: 8, 6: 0, 7: 1, 8: 2}
    for row, step in np.argwhere(batch.valid):
        action = int(batch.action[row, step, 0])
        expected = mirrored_actions.get(action, action) if is_flipped[row] else action
        assert augmented.action[row, step, 0] == expected


def augment_rgb_and_depth(*augmentations):
    """Returns an observation whose depth stack equals its first RGB frame, and a view of it."""
    fields = {"rgb": Field((8, 8, 3), "uint8"), "depth": Field((8, 8, 1), "uint8")}
    pipeline = AugmentationPipeline(augmentations, DataSpec(fields, ACTIONS), frame_stack=3)
    frames = tf.constant(repeat_random_image(8, (8, 8, 9)))
    observation = {"rgb": frames, "depth": frames[..., :3]}
    return observation, pipeline(observation, RandomStream(0))


def test_geometric_augmentations_keep_rgb_and_depth_aligned():
    _, view = augment_rgb_and_depth(make_augmentation("image_aug"), make_augmentation("rotation"))
    np.testing.assert_array_equal(view["rgb"][..., :3], view["depth"])


def test_color_augmentations_leave_depth_unchanged():
    observation, view = augment_rgb_and_depth(make_augmentation("grayscale", probability=1.0))
    np.testing.assert_allclose(view["depth"], observation["depth"].numpy() / 255, rtol=1e-6)
    assert not np.allclose(view["rgb"][..., :3], view["depth"])


DEPTH_SPEC = DataSpec({"depth": Field((8, 8, 1), "float32")}, ActionSpace.discrete(3))


@pytest.mark.parametrize(("name", "message"), [("flip", "images_only"), ("grayscale", "RGB")])
def test_pipeline_rejects_unsupported_data(name, message):
    with pytest.raises(InputError, match=message):
        AugmentationPipeline([make_augmentation(name)], DEPTH_SPEC)


def test_pipeline_rejects_list_of_names():
    with pytest.raises(InputError, match=r"takes a list .*, not \['flip'\]"):
        AugmentationPipeline(["flip"], DEPTH_SPEC)


@pytest.mark.parametrize("name", ["color_jitter", "grayscale", "sharpness"])
def test_invalid_probability_error_names_the_binding(name):
    with pytest.raises(InputError, match=rf"{name}\.probability.* not 1\.5"):
        make_augmentation(name, probability=1.5)


@pytest.mark.parametrize("name", AUGMENTATIONS.list_names())
def test_xla_matches_uncompiled_graph(name):
    dataset = make_random_dataset(ACTIONS, shape=(8, 12, 3))
    pipeline = AugmentationPipeline([make_augmentation(name)], dataset.spec)

    def augment_batch(batch, step):
        random = RandomStream(0, step)
        observation = pipeline.augment_sequences(batch, random).observation[0]
        return pipeline(observation, random)["observation"]

    arguments = sample_batch(dataset, SequenceSpec(), 8), tf.constant(3, tf.int64)
    uncompiled, compiled = (
        tf.function(augment_batch, jit_compile=jit_compile, autograph=False)(*arguments)
        for jit_compile in (False, True)
    )
    assert uncompiled.shape[1:] == pipeline.output_fields["observation"].shape
    np.testing.assert_allclose(uncompiled, compiled, atol=1e-4)
