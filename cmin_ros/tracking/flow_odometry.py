"""Odometry without the network: the predicted alignment with the keyframe, which optical flow then corrects."""

import cmath
from dataclasses import replace

import numpy as np

from cmin_ros.geometry.position import CameraPose
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.feature_map import FeatureMap
from cmin_ros.matching.map_features import VIEW_CANVAS_PX
from cmin_ros.matching.query_view import QueryView
from cmin_ros.matching.refinement import Alignment, warp_reference
from cmin_ros.model.presets import STRIDE
from cmin_ros.tracking.kalman_filter import KEYFRAME, PoseKalmanFilter
from cmin_ros.tracking.odometry import Keyframe


def predict_alignment(
    kalman_filter: PoseKalmanFilter, keyframe: Keyframe, footprint: Footprint, template: Alignment
) -> Candidate:
    """Rectify an image, and align it with `keyframe` as the filter predicts. The view has no descriptors.

    Args:
        kalman_filter: After its prediction for the image.
        keyframe: The reference.
        footprint: The image with its predicted attitude.
        template: A recent alignment of the same ground, whose `peak_covariance` and `inlier_radius` are kept.
    """
    reference, pose = keyframe.view, kalman_filter.view_pose
    image = footprint.rectify_image(pose.height_m, reference.ortho_image.resolution_m, VIEW_CANVAS_PX)
    is_valid = image.valid[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    features = FeatureMap(np.empty((*is_valid.shape, 0), np.float32), is_valid.astype(np.float32))
    view, patch = QueryView(footprint, pose.height_m, image, features), reference.reference_patch

    reference_pose = CameraPose(*kalman_filter.state[KEYFRAME][:4])
    to_keyframe = cmath.rect(reference.height_m / reference_pose.height_m, reference.heading - reference_pose.heading)
    translation = patch.to_tokens((pose.position + image.center - reference_pose.position) * to_keyframe)
    rotation_scale = to_keyframe.conjugate()
    reference_mask = (reference.features.weight > 0).astype(np.float32)[..., None]
    overlap = warp_reference(reference_mask, len(is_valid), rotation_scale, translation, 0j)[is_valid, 0].astype(float)
    alignment = replace(
        template,
        rotation_scale=rotation_scale,
        translation=translation,
        shear=0j,
        features={},
        displacements=np.zeros(len(overlap), complex),
        token_weights=overlap,
        fit_weights=overlap / max(overlap.sum(), 1),
    )
    return Candidate(view, patch, alignment)
