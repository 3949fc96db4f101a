import numpy as np
import pytest

from tests.meshing.scenes import area, depth_map, frontal, fused


@pytest.mark.parametrize(("side", "is_cut"), [(8, False), (30, True)])
def test_views_that_see_through_a_wall_cut_a_window_but_no_pinhole(side, is_cut, device):
    camera, pierced = frontal(), np.full((72, 96), 2.0)
    pierced[20 : 20 + side, 30 : 30 + side] = 2.5
    maps = [depth_map(camera, depth, device=device) for depth in (2.0, pierced, pierced)]
    whole, mesh = (fused(each, floater_vertices=10**9, fragment_vertices=10**9) for each in (maps[:1], maps))
    lost_px = (area(whole) - area(mesh)) * (camera.fx / 2) ** 2
    assert lost_px > 0.6 * side**2 if is_cut else abs(lost_px) < 1
