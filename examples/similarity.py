"""Representational similarity by layer and tower, through rsatoolbox (the `science` extra).

    python examples/similarity.py RUN FOLDER_OF_STIMULI rdms.h5

It compares a trained net with its untrained control and with a lesioned copy, and saves every
dissimilarity matrix (RDM) for `rsatoolbox.rdm.load_rdm`.
"""

import itertools
import sys
from pathlib import Path

import rsatoolbox

import alexnet_jax as ax

if len(sys.argv) != 4:
    sys.exit(__doc__)
run, folder, out = sys.argv[1:]
kinds = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
stimuli = sorted(str(path) for path in Path(folder).rglob("[!.]*") if path.suffix.lower() in kinds)
if len(stimuli) < 3:
    sys.exit(f"{folder} has fewer than three pictures, which leaves nothing to compare")
trained = ax.load(run)
table = trained.description.architecture
layers, towers = table.layer_names[:-1], range(table.towers)
conditions = {
    "trained": (trained, None),
    "untrained": (ax.untrained(trained, seed=0), None),
    # Every other kernel of the second layer, in all towers.
    "lesioned": (trained, {layers[1]: range(0, table.convs[1].kernels, 2)}),
}

each = []
for (name, (net, lesion)), tower in itertools.product(conditions.items(), towers):
    for layer, found in net.features(stimuli, layers, tower=tower, lesion=lesion).items():
        patterns = rsatoolbox.data.Dataset(
            found.reshape(len(stimuli), -1).astype("float64"),
            descriptors={"net": name, "layer": layer, "tower": tower},
            obs_descriptors={"stimulus": stimuli},
        )
        each.append(rsatoolbox.rdm.calc_rdm(patterns, "correlation", descriptor="stimulus"))
rdms = rsatoolbox.rdm.concat(each)
rdms.save(out, overwrite=False)

print("Rank correlation with the trained net's RDM\nlayer  tower  untrained  lesioned")
for layer, tower in itertools.product(layers, towers):
    here = rdms.subset("layer", layer).subset("tower", tower)
    (scores,) = rsatoolbox.rdm.compare(here.subset("net", "trained"), here, "rho-a")
    print(f"{layer:<6} {tower:>5} {scores[1]:>10.2f} {scores[2]:>9.2f}")
