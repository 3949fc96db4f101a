"""Another densification rule: drop the faint, and split a fixed share, drawn by opacity and size.

python examples/densification_rule.py SCENE OUT
"""

import math
import sys

import torch

import vggs


class SplitAShare:
    def acts(self, step, params):
        return step > params.densify_from_iter and step % params.densification_interval == 0

    def apply(self, population, step):
        gaussians = population.gaussians
        kept = gaussians.opacities > population.params.opacity_cull_threshold
        odds = (kept * gaussians.opacities * gaussians.scales.amax(1)).double().cpu().numpy()
        drawn = population.random.choice(len(odds), int(kept.sum()) // 20, replace=False, p=odds / odds.sum())
        parents = torch.tensor(drawn, device=kept.device)
        children = population.regroup(kept.index_fill(0, parents, False), parents.repeat(2))
        population.scatter(children)
        children.log_scales.sub_(math.log(1.6))


def extensions():
    return {"densification": SplitAShare()}


if __name__ == "__main__":
    vggs.reconstruct(sys.argv[1], sys.argv[2], preset="paper", **extensions())
