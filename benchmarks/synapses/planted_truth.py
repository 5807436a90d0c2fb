"""Whether `synapses count` follows a truth planted in real images, and ignores what should not matter.

python -m benchmarks.synapses.planted_truth [PART ...]

`losses`, `exposure`, `optics`, `uneven`, `leaks`, `shifts`, `misfits`, `pixels` and `faint` ALTER the real
images of synbot/invivo and the controls of synbot/excitatory; `leaks`, `shifts` and `misfits` also alter
collman15. `noise` pastes real puncta into SIMULATED noise. `crowded` is SIMULATED, but for its last rows,
which add real images to each other.
`types` is SIMULATED.
"""

import sys
import tempfile
from functools import partial
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage

import brainscale
from benchmarks.common import DATA, sized
from brainscale.synapses.report.count_wording import doubts
from brainscale.synapses.variables import prefixed_table
from tests.synapses.planting import f1, matches, planted, two_types

SYNBOT = DATA / "synapses" / "synbot"
# Lone presynaptic and postsynaptic puncta in a µm³.
STRAYS = (0, 0), (1, 1), (3, 2), (6, 2)
COLLMAN = DATA / "synapses" / "collman15" / "collman_15_native_res.tiff"


def real_images():
    """By name: the (pre, post) images of a set, and its pixel in nanometres."""
    sets = {"invivo": ("invivo/*.tif", 141.3), "excitatory": ("excitatory/control_*.tif", 100)}
    found = {}
    for name, (pattern, nm) in sets.items():
        volumes = [brainscale.read_volume(path, voxel_nm=(nm, nm)) for path in sorted(SYNBOT.glob(pattern))]
        order = ["VGluT1", "PSD95"] if name == "invivo" else ["Bassoon", "Homer1"]
        found[name] = [volume.sel(channel=order).values[:, 0] for volume in volumes], nm
    return found


def coarse_images():
    """The same, with their pixels joined two by two."""
    return {
        f"{name} in pixels of {2 * nm:.0f} nm": ([binned(one, 2) for one in images], 2 * nm)
        for name, (images, nm) in real_images().items()
    }


def with_stack(sets):
    """Add collman15 to some sets, of which eight images are kept. Each gains its voxel size."""
    voxel_nm = (70, 80.6, 80.6)
    stack = brainscale.read_volume(COLLMAN, channels="PSD95,synapsin", voxel_nm=voxel_nm).values[::-1]
    flat = {name: (images[:8], nm, (nm, nm)) for name, (images, nm) in sets.items()}
    return flat | {"collman15": ([stack], voxel_nm[1], voxel_nm)}


def count(groups, nm, is_paired=False, **options):
    """Count a study of images by condition, each as another animal's. The first is the reference.

    The pixels are `nm` wide. That may also be a mapping by condition. If the study `is_paired`, the
    conditions' first images are of one animal, and so on.
    """
    with tempfile.TemporaryDirectory() as folder:
        rows, is_mixed = [], isinstance(nm, dict)
        for condition, images in groups.items():
            for number, image in enumerate(images):
                path, metadata = (
                    Path(folder, f"{len(rows)}.tif"),
                    {"axes": "CZYX" if image.ndim == 4 else "CYX"},
                )
                if is_mixed:
                    metadata |= {f"PhysicalSize{axis}": nm[condition] / 1000 for axis in "YX"}
                tifffile.imwrite(path, image, ome=is_mixed, metadata=metadata)
                rows.append((path, condition, number if is_paired else len(rows)))
        sheet = pd.DataFrame(rows, columns=["file", "condition", "animal"])
        voxel_nm = None if is_mixed else (nm, nm)
        options = {"channels": "Synapsin,PSD95", "voxel_nm": voxel_nm, "pictures": 0, "gallery": 0} | options
        return brainscale.count_synapses(sheet, **options)


def rows_of(result):
    return prefixed_table(result, "comparison_")


def destroyed(image, share, nm):
    """Move the presynaptic channel by 2 µm in this share of the rows. Both stains stay as they were."""
    altered, is_moved = image.copy(), np.arange(image.shape[-2]) % 128 < share * 128
    altered[0][..., is_moved, :] = np.roll(image[0][..., is_moved, :], round(2000 / nm), axis=-1)
    return altered


def doubled(image, nm, channels=(0,)):
    """Add to some `channels` their own puncta turned about, without their background."""
    altered = image.copy()
    for channel in channels:
        turned = image[channel, ::-1, ::-1].astype(float)
        background = ndimage.grey_opening(ndimage.gaussian_filter(turned, 80 / nm), round(1200 / nm))
        altered[channel] = as_bytes(image[channel] + (turned - background).clip(0))
    return altered


def blurred(image, sigma_nm, nm):
    return as_bytes(ndimage.gaussian_filter(image.astype(float), (0, sigma_nm / nm, sigma_nm / nm)))


def leaking(image, share, source):
    """Add this share of one channel to the other."""
    mixed = image.astype(float)
    mixed[1 - source] += share * image[source]
    return as_bytes(mixed)


def shifted(image, pixels):
    """Move the presynaptic channel by these pixels along the last axes, which need not be whole numbers."""
    steps = np.pad(np.atleast_1d(pixels), (image.ndim - 1 - np.size(pixels), 0))
    moved = ndimage.shift(image[0].astype(float), steps, mode="grid-wrap")
    return np.stack([np.rint(moved).clip(0, np.iinfo(image.dtype).max).astype(image.dtype), image[1]])


def binned(image, factor):
    """Average a square image over pixels that are wider by a factor, which need not be a whole number."""
    old, edges = np.arange(image.shape[-1]), factor * np.arange(int(image.shape[-1] / factor) + 1)[:, None]
    shares = (np.minimum(edges[1:], old + 1) - np.maximum(edges[:-1], old)).clip(0) / factor
    return as_bytes(shares @ image @ shares.T)


def skipped(image, factor):
    """Keep only the pixels that a scan in steps wider by this factor would meet."""
    return ndimage.zoom(image, (1, 1 / factor, 1 / factor), order=0)


def warped(image, degrees=0, magnification=1):
    """Turn and magnify the presynaptic channel about the middle of a 2-D image."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix, middle = np.array([[cos, -sin], [sin, cos]]) / magnification, (np.array(image.shape[1:]) - 1) / 2
    moved = ndimage.affine_transform(image[0], matrix, middle - matrix @ middle, order=0, mode="mirror")
    return np.stack([moved, image[1]])


def noisy(image, spread, rng):
    """Add Gaussian noise, on an offset that keeps it from being cut off."""
    return np.rint(image + rng.normal(400, spread, image.shape)).clip(0).astype(np.uint16)


def as_bytes(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def animals_of(images):
    """Images to deal into groups. Three are too few, so they are cut into quarters."""
    if len(images) > 3:
        return images
    return [part for image in images for half in np.split(image, 2, 1) for part in np.split(half, 2, 2)]


def mismatched(images, nm):
    """Whether the images share any puncta, and how far the count of mismatched channels scatters."""
    for scale, (fine, coarse) in {"puncta": (140, 420), "coarse structure": (1000, 10_000)}.items():
        detail = [
            ndimage.gaussian_filter(one[0] * 1.0, fine / nm)
            - ndimage.gaussian_filter(one[0] * 1.0, coarse / nm)
            for one in images
        ]
        between = np.corrcoef(np.reshape(detail, (len(images), -1)))[np.triu_indices(len(images), 1)]
        print(f"  The images' presynaptic {scale} correlate at {between.round(3)}")
    real = count({"real": images}, nm)
    pairs = list(permutations(range(len(images)), 2))
    mixed = [np.stack([np.rot90(images[a][0], turn), images[b][1]]) for turn in range(4) for a, b in pairs]
    shares = count({"mixed": mixed}, nm, thresholds=real)["true_synapses"] / real["true_synapses"].mean()
    lying, turned = np.split(shares.values, [len(pairs)])
    print(
        f"  Mismatched, as shares of the real count: {dict(zip(pairs, lying.round(2).tolist(), strict=True))}"
    )
    print(
        f"  With one channel turned: mean {turned.mean():.3f}, SD {turned.std(ddof=1):.3f} in {len(turned)}"
    )


def losses():
    for name, (images, nm) in real_images().items():
        changes = {
            f"{share:.0%} destroyed": [destroyed(one, share, nm) for one in images] for share in (0.3, 0.5, 1)
        }
        changes["another image's pre"] = [
            np.stack([images[n - 1][0], one[1]]) for n, one in enumerate(images)
        ]
        changes["pre doubled, by adding"] = [doubled(one, nm) for one in images]
        changes["pre doubled, by the maximum"] = [
            np.stack([np.maximum(one[0], one[0, ::-1, ::-1]), one[1]]) for one in images
        ]
        for change, altered in changes.items():
            result = count({"control": images, "altered": altered}, nm)
            real, made = result["true_synapses"].values.reshape(2, -1).sum(axis=1)
            row = rows_of(result).iloc[0]
            print(
                f"{name}, {change}: fold {row.fold:.2f}, {made:,.0f} of {real:,.0f}; "
                f"with own thresholds {row.own_fold:.2f}; {row.verdict}; "
                f"reach {result.attrs['options']['reach_nm']:g} nm"
            )
        if len(images) == 3:
            mismatched(images, nm)
    result = brainscale.count_synapses(SYNBOT / "sheet.csv", voxel_nm=(100, 100), independent_images=True)
    print(rows_of(result).drop(columns=["unit", "type", "region"]).round(4).to_string())
    print(f"False pairs: {np.average(result['false_share'], weights=result['synapses']):.0%}")


def dealt_studies(changes_for, studies, sets, **options):
    """Deal each set's images into two groups at random, alter one group, and print what is found."""
    rng = np.random.default_rng(0)
    for name, (images, nm) in sets.items():
        animals = animals_of(images)
        for change, alter in changes_for(nm, rng).items():
            tables, altered = [], list(map(alter, animals))
            for _ in range(studies):
                first, second = np.array_split(rng.permutation(len(animals)), 2)
                groups = {"control": [animals[n] for n in first], "altered": [altered[n] for n in second]}
                tables.append(rows_of(count(groups, nm, **options)))
            density = pd.DataFrame([table.iloc[0] for table in tables])
            print(
                f"{name}, {change}: any finding in {sum(table['is_finding'].any() for table in tables)} of "
                f"{studies}; the density's p < 0.05 in {(density['p'] < 0.05).sum()}; fold "
                f"{density['fold'].median():.2f}, with own thresholds {density['own_fold'].median():.2f}; "
                f"{density['verdict'].value_counts().to_dict()}",
                flush=True,
            )


def exposure():
    def changes_for(nm, rng):
        gains = (0.7, 0.8, 0.9, 1.2)
        return {f"gain {gain}": lambda one, gain=gain: as_bytes(gain * one) for gain in gains} | {
            "background raised": lambda one: as_bytes(one + rng.poisson(20, one.shape)),
            "half destroyed": lambda one: destroyed(one, 0.5, nm),
        }

    dealt_studies(changes_for, sized(10, 1), real_images())


def optics():
    def changes_for(nm, _):
        blurs = {
            f"blurred by {sigma} nm": partial(blurred, sigma_nm=sigma, nm=nm) for sigma in (70, 140, 280)
        }
        return blurs | {
            f"{share:.0%} of {side} bleeds through": partial(leaking, share=share, source=source)
            for source, side in enumerate(("pre", "post"))
            for share in (0.05, 0.15)
        }

    dealt_studies(changes_for, sized(5, 1), real_images())
    dealt_studies(
        lambda nm, _: {"half destroyed": partial(destroyed, share=0.5, nm=nm)},
        sized(10, 1),
        coarse_images(),
        coarse_pixels=True,
    )


def paired(control, altered, nm, altered_nm=None):
    """Compare images with their own altered copies, as each animal's two conditions.

    Nothing else differs, so this finds far smaller biases than a real study could.
    """
    pixel_nm = {"control": nm, "altered": altered_nm or nm}
    return count({"control": control, "altered": altered}, pixel_nm, is_paired=True)


def uneven():
    """Give one condition more noise, a small shift or other pixels, with all or half of its pairs."""
    rng = np.random.default_rng(0)
    for name, (images, nm) in real_images().items():
        changes = {f"noise of {n}": (partial(noisy, spread=n, rng=rng), nm) for n in (5, 10)}
        changes |= {f"shifted by {n} px": (partial(shifted, pixels=n), nm) for n in (0.5, 1, (-1, 0))}
        for way, wide in (binned, 160), (skipped, 199):
            changes[f"{way.__name__} to {wide} nm"] = partial(way, factor=wide / nm), wide
        animals = animals_of(images)
        for change, (alter, wide) in list(changes.items())[: sized(None, 1)]:
            control = [noisy(one, 0, rng) for one in animals] if "noise" in change else animals
            null, lost = ([alter(destroyed(one, share, nm)) for one in animals] for share in (0, 0.5))
            dealt = []
            for _ in range(sized(3, 1)):
                first, second = np.array_split(rng.permutation(len(animals)), 2)
                for altered in (null, lost):
                    groups = {"control": [control[n] for n in first], "altered": [altered[n] for n in second]}
                    dealt.append(verdict_text(count, groups, {"control": nm, "altered": wide}))
            print(
                f"{name}, {change}: paired, {verdict_text(paired, control, null, nm, wide)}; "
                f"dealt, {dealt[::2]}; with half lost, {dealt[1::2]}",
                flush=True,
            )
        for spread in sized((15, 30), (30,)):
            groups = {
                "control": [noisy(one, 0, rng) for one in animals * 2],
                "altered": [noisy(one, spread, rng) for one in animals[::2]],
            }
            print(f"{name}, noise of {spread} in a fifth of the images: {verdict_text(count, groups, nm)}")


def verdict_text(counter, *arguments):
    """Give the density's fold and verdict, and any other measure that is a finding."""
    try:
        table = rows_of(counter(*arguments))
    except brainscale.BrainscaleError:
        return "refused"
    others = table[1:].query("is_finding")["measure"]
    return " and ".join([f"{table['fold'][0]:.2f} {table['verdict'][0]}", *others])


def leaks():
    """Let one channel leak into the other in all the images, and compare them with half or no pairs left."""
    sets = with_stack(real_images() | coarse_images())
    shares = sized((0.05, 0.15, 0.3), (0.15,))
    for name, (images, nm, voxel_nm) in sets.items():
        counted, sound = partial(count, nm=nm, voxel_nm=voxel_nm, coarse_pixels=True), None
        for source, share in [(0, 0), *product((0, 1), shares)]:
            whole, half, none = (
                [leaking(destroyed(one, lost, nm), share, source) for one in images] for lost in (0, 0.5, 1)
            )
            texts = []
            for unmix in (False, True):
                alone, blank = (counted({"one": each}, unmix=unmix) for each in (whole, none))
                density, left = (each["density"].mean().item() for each in (alone, blank))
                fold = rows_of(counted({"control": whole, "lost": half}, unmix=unmix)).iloc[0].fold
                sound = sound or density
                texts.append(
                    f"density {density / sound:.2f}, fold {fold:.2f}, without pairs {left / sound:.2f}"
                )
            print(
                f"{name}, {share:.0%} of {('pre', 'post')[source]}: left in, {texts[0]}; by default, "
                f"{texts[1]}; removed {alone.attrs['unmixed']}",
                flush=True,
            )


def density_text(images, nm, sound, **options):
    """Give the images' density as a share of a `sound` result's, or say that they got none."""
    try:
        result = count({"one": images}, nm, **options)
    except brainscale.BrainscaleError:
        return "refused"
    share = result["density"].values.mean() / sound["density"].values.mean()
    if np.isnan(share):
        return "blank"
    causes = {"--max-shift-nm": ", far match named", "beyond chance": ", no pairs named"}
    return f"{share:.2f}" + "".join(text for key, text in causes.items() if key in " ".join(doubts(result)))


def shifts():
    """Move the presynaptic channel by whole pixels: in all the images, or in one alone."""
    for name, (images, nm, voxel_nm) in with_stack(real_images()).items():
        sound = count({"one": images}, nm, voxel_nm=voxel_nm)
        text = partial(density_text, nm=nm, sound=sound, voxel_nm=voxel_nm)
        for shift_nm in sized((150, 300, 500, 1000), (500,)):
            moved = [shifted(one, round(shift_nm / nm)) for one in images]
            print(
                f"{name}, about {shift_nm} nm: left in {text(moved, align=False)}; by default {text(moved)}; "
                f"in one image {text([*images[:-1], moved[-1]])}",
                flush=True,
            )


def misfits():
    """Move the presynaptic channel too far to be moved back by default, or flip, turn or magnify it."""
    for name, (images, nm, voxel_nm) in with_stack(real_images()).items():
        sound = count({"one": images}, nm, voxel_nm=voxel_nm)
        text = partial(density_text, nm=nm, sound=sound, voxel_nm=voxel_nm)
        for shift_nm in sized((1600, 2000, 6000), (2000,)):
            moved = [shifted(one, round(shift_nm / nm)) for one in images]
            print(
                f"{name}, {shift_nm} nm: {text(moved)}; allowed, {text(moved, max_shift_nm=shift_nm + 500)}"
            )
        print(f"{name}, flipped: {text([np.stack([pre[..., ::-1], post]) for pre, post in images])}")
        if images[0].ndim == 3:
            for key, values in {
                "degrees": sized((0.1, 0.2, 0.3, 0.5, 1, 2, 5), (1,)),
                "magnification": sized((1.001, 1.002, 1.005, 1.01, 1.03, 1.1), (1.01,)),
            }.items():
                texts = {value: text([warped(one, **{key: value}) for one in images]) for value in values}
                print(f"{name}, by {key}: {texts}", flush=True)


def pixels():
    """Widen the pixels: by binning, which gathers their light, or by skipping, as a faster scan does."""
    for name, (images, nm) in real_images().items():
        sound = count({"one": images}, nm)
        for wide in sized((160, 180, 199, 250, 300), (180,)):
            ways = {
                "binned": [binned(one, wide / nm) for one in images],
                "skipped": [skipped(one, wide / nm) for one in images],
            }
            texts = {way: density_text(made, wide, sound, coarse_pixels=True) for way, made in ways.items()}
            print(f"{name} in pixels of {wide} nm: {texts}", flush=True)


def faint():
    """Add noise to real images, until they are no longer counted."""
    rng = np.random.default_rng(0)
    for name, (images, nm) in real_images().items():
        sound = count({"one": images}, nm)
        texts = {
            spread: density_text([noisy(one, spread, rng) for one in images], nm, sound)
            for spread in sized((5, 10, 15, 20, 25, 30, 45), (10,))
        }
        print(f"{name}, by the grey levels of the noise: {texts}", flush=True)


def pasted(image, share, rng):
    """As SynBot's simulation: real puncta on a grid, in noise with a `share` of the image's mean and spread.

    The puncta are the patches of 10 to 50 pixels over 90. A third of the places have both channels.
    """
    places = np.indices((40, 20)).reshape(2, -1).T * (20, 40) + 30
    made = np.empty((2, 850, 850), np.uint8)
    for channel, (real, target) in enumerate(zip(image, made, strict=True)):
        target[:] = as_bytes(rng.normal(share * real.mean(), share * real.std(), target.shape))
        labels = ndimage.label(real >= 90, np.ones((3, 3)))[0]
        puncta = [real[box] * (labels[box] == n) for n, box in enumerate(ndimage.find_objects(labels), 1)]
        puncta = [punctum for punctum in puncta if 10 <= np.count_nonzero(punctum) <= 50]
        for place in places[np.arange(len(places)) % 3 != channel]:
            punctum = puncta[rng.integers(len(puncta))]
            corner = place - np.array(punctum.shape) // 2
            target[*map(slice, corner, corner + punctum.shape)] = punctum
    return made, np.pad(places[2::3], ((0, 0), (1, 0)))


def noise():
    rng, (images, nm) = np.random.default_rng(0), real_images()["invivo"]
    for share in (0.25, 0.5, 0.75, 1, 1.5):
        scores = []
        for image in images:
            made, truth = pasted(image, share, rng)
            result = count({"one": [made]}, nm)
            contrast = (result["bright_punctum"] / result["noise_floor"]).min().item()
            # A pasted patch can be over a micrometre wide, so a match may lie 600 nm from its middle.
            found = result["position"].values
            hits = len(matches(found, truth, (0, nm / 2, nm / 2))[0])
            scores.append(
                f"{2 * hits / (len(found) + len(truth)):.2f} (recall {hits / len(truth):.2f}, "
                f"{f1(found, truth, (0, nm, nm)):.2f} within 300 nm) at "
                f"{result.attrs['options']['smoothing_nm']:g} nm, contrast {contrast:.1f}"
                f"{', called uncountable' if result['is_hidden'].any() else ''}"
            )
        print(f"Noise of {share}: F1 {'; '.join(scores)}")
    tissue = count({"one": images}, nm)["density"].mean().item()
    blank = rng.poisson(50, (2, 1024, 1024)).astype(float)
    blanks = {f"blurred by {px} px": ndimage.gaussian_filter(blank, (0, px, px)) for px in (0.5, 1, 2, 3)}
    blanks["resampled twofold"] = ndimage.zoom(blank[:, :512, :512], (1, 2, 2), order=1)
    for name, values in blanks.items():
        result = count({"one": [np.rint(16 * values).astype(np.uint16)]}, nm)
        print(f"A blank {name}: pairs are {result['pair_density'].item() / tissue:.2%} of tissue's synapses")


def crowded():
    rng, stack, flat = np.random.default_rng(0), (24, 160, 160), (400, 400)
    confocal = {"voxel_nm": (300, 100, 100), "elongation": 3, "sigma": (130, 110), "apart_nm": 340}
    cases = [
        *((stack, 0.9, {"strays": strays, "apart_nm": nm}) for nm in (340, 0) for strays in STRAYS),
        ((20, 160, 160), 0.9, {"strays": (0.5, 0.5)} | confocal),
        *((flat, density, {"strays": strays}) for density, strays in ((0.5, (1, 0.5)), (1, (1, 1)))),
        (stack, 0.5, {"strays": (2, 1), "cleft_nm": 200, "apart_nm": 340}),
        (stack, 1.4, {"strays": (1.5, 0.7), "cleft_nm": 60, "apart_nm": 340, "voxel_nm": (100, 80, 80)}),
        ((16, 160, 160), 0.5, {"strays": (0.8, 0.3)} | confocal | {"voxel_nm": (400, 120, 120)}),
        (flat, 0.7, {"strays": (0.6, 0.8), "cleft_nm": 60, "voxel_nm": (60, 60)}),
        (flat, 0.25, {"strays": (1.5, 0.6), "cleft_nm": 180, "voxel_nm": (130, 130), "sigma": (140, 110)}),
        (flat, 0.8, {"strays": (0.5, 0.3), "sigma": (160, 140), "unevenness": 0.45}),
        *((flat, each, {"strays": (each, each), "sigma": (160, 140)}) for each in (1, 1.5)),
    ]
    for shape, density, options in cases:
        volumes = [planted(shape, density, rng, **options)[0] for _ in range(sized(24, 2))]
        voxel_nm = volumes[0].attrs["voxel_nm"][-len(shape) :]
        images = [volume.values.reshape(2, *shape) for volume in volumes]
        result = count({"one": images}, None, voxel_nm=voxel_nm)
        shares = result["density"].to_series() / density
        print(
            f"{len(shape)}-D, {density} synapses, {options}: {shares.mean():.2f} of planted, standard error "
            f"{shares.sem():.2f}; {shares.isna().sum()} blank; "
            f"reach {result.attrs['options']['reach_nm']:g} nm",
            flush=True,
        )
    sums = np.zeros(3)
    for seed in range(sized(12, 1)):
        volume, table = brainscale.simulate_volume(seed=seed)
        result = brainscale.count_synapses(volume, pre="Synapsin", post="PSD95", pictures=0, gallery=0)
        truth = table.query("label == 'excitatory'")[["z", "y", "x"]].to_numpy()
        listed = len(matches(result["position"].values, truth, volume.attrs["voxel_nm"])[0])
        sums += len(truth), result["true_synapses"].item(), listed
    print(f"The simulator's grid: {sums[1] / sums[0]:.2f} of planted; {sums[2] / sums[0]:.2f} are listed")
    for name, (images, nm) in real_images().items():
        real = count({"one": images}, nm)
        for change, channels in {"post puncta doubled": (1,), "both doubled": (0, 1)}.items():
            made = [doubled(one, nm, channels) for one in images]
            print(
                f"{name}, {change}: {density_text(made, nm, real)}, and with the first thresholds "
                f"{density_text(made, nm, real, thresholds=real)}"
            )


def types():
    rng, side = np.random.default_rng(0), sized(500, 200)
    truth = {"control": np.array([[0.5, 0.25], [0.1, 0.2]])}
    truth["altered"] = truth["control"] * [[1], [0.5]]
    groups = {
        name: [two_types(side, each, rng).values[:, 0] for _ in range(6)] for name, each in truth.items()
    }
    mask = 1 + (np.indices((side, side))[1] >= side // 2)
    result = count(groups, 100, channels="VGluT1,PSD95,VGAT,Gephyrin", mask=mask)
    measured = result["split_density"].values.reshape(2, -1, 2, 2).mean(axis=1)
    print(
        "Measured over planted density, by condition, type and region:",
        (measured / list(truth.values())).round(2).ravel(),
    )
    print(rows_of(result)[["measure", "type", "region", "fold", "low", "high", "verdict"]].head(6).round(2))


def main(*names):
    parts = losses, exposure, optics, uneven, leaks, shifts, misfits, pixels, faint, noise, crowded, types
    for part in parts:
        if part.__name__ in names or not names:
            part()


if __name__ == "__main__":
    main(*sys.argv[1:])
