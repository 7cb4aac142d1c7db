"""The perspective distortion of an aligned view, which extends the 4-DoF alignment to a 6-DoF pose.

A ray is the complex number east + 1j * north at which it meets the ground, in units of the camera height and measured
from the point under the camera. A tilt error is the complex number `d` by which it displaces the vertical ray, so its
magnitude is in radians. To first order it moves a ray `z` by `d + z * Re(conj(d) * z)`. The second term is the
distortion. Sloping ground causes the same distortion, but not the first term.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cmin_ros.matching.candidate import Candidate
from cmin_ros.matching.query_view import QueryView
from cmin_ros.model.presets import STRIDE


@dataclass(frozen=True)
class PerspectiveConfig:
    loss_scales: tuple[float, ...] = 1.5, 0.8, 0.6  # of the robust loss in successive passes, in tokens; chosen
    tokens_per_sample: float = 8.0  # chosen: neighboring tokens share their errors
    damping: float = 0.04  # tokens²; chosen: keeps the fit regular when few tokens overlap
    border_sigma_tokens: float = 2.5  # width of the band whose descriptors match too far inward; measured
    flow_border_tokens: int = 2  # derived: half of flow_window_px
    flow_spacing_tokens: int = 3  # between the points of the optical flow; chosen
    flow_window_px: int = 11  # chosen
    noise_sigma: float = 4.0  # gray levels; chosen: a lower contrast is not amplified
    flow_inlier_threshold_tokens: float = 0.25  # chosen: one pixel
    flow_loss_scales: tuple[float, ...] = 0.5, 0.15, 0.08  # as loss_scales; chosen


PERSPECTIVE = PerspectiveConfig()


def fit_distortion(candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
    """Fit the distortion to the token matches of a candidate. The estimate is at least a quarter too small at 15°.

    Returns:
        The (2,) tilt error that explains the distortion, in the view's east and north, and its (2, 2) covariance
        according to the residuals.
    """
    alignment = candidate.alignment
    basis = np.vstack([_make_flow_basis(candidate.view.rays)[:6], _make_border_flow(candidate.view)])
    parameters, covariance = _fit_displacements(
        candidate, basis, alignment.displacements, alignment.token_weights, PERSPECTIVE.loss_scales
    )
    return parameters[4:6], covariance * PERSPECTIVE.tokens_per_sample


def refine_by_optical_flow(candidate: Candidate) -> tuple[Candidate, tuple[np.ndarray, np.ndarray]]:
    """Return the candidate with a more precise alignment, and its distortion as `fit_distortion` does.

    Lucas-Kanade flow needs images of the same time. Unlike descriptors, it is not biased by the borders of the views.
    The alignment gets the feature flow_inlier_ratio: the fraction of the points whose flow agrees with the fit.
    """
    image, alignment, size_px = candidate.view.ortho_image, candidate.alignment, PERSPECTIVE.flow_window_px
    factor, center_px = alignment.rotation_scale, (len(image.rgb) - 1) / 2 * (1 + 1j)
    offset = alignment.translation * STRIDE - (0.5 + 0.5j) - factor * center_px
    matrix = np.array([[factor.real, -factor.imag, offset.real], [factor.imag, factor.real, offset.imag]])
    query, reference = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (image.rgb, candidate.patch.image))
    reference = cv2.warpAffine(reference, matrix, query.shape, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    indices, points, _ = candidate.view.features.valid_tokens
    overlap = np.zeros(candidate.view.features.weight.shape, np.uint8)
    overlap[tuple(indices.T)] = alignment.token_weights > 0
    kernel = np.ones((2 * PERSPECTIVE.flow_border_tokens + 1,) * 2, np.uint8)
    is_selected = cv2.erode(overlap, kernel, borderValue=0)[tuple(indices.T)] > 0
    is_selected &= ~(indices % PERSPECTIVE.flow_spacing_tokens).any(axis=1)
    if not is_selected.any():
        return candidate, fit_distortion(candidate)
    query, reference = _normalize_contrast(query), _normalize_contrast(reference)
    start_px = (points[is_selected] * STRIDE + center_px).astype(np.complex64).view(np.float32).reshape(-1, 1, 2)
    end_px, status, _ = cv2.calcOpticalFlowPyrLK(
        query, reference, start_px, start_px.copy(), winSize=(size_px, size_px), maxLevel=1
    )
    displacements = (end_px - start_px).astype(float).view(complex).ravel() / STRIDE
    basis = _make_flow_basis(candidate.view.rays)
    parameters, covariance = _fit_displacements(
        candidate, basis[:, is_selected], displacements, status.ravel().astype(float), PERSPECTIVE.flow_loss_scales
    )
    flow = parameters @ basis
    tokens_per_height = candidate.view.height_m / (STRIDE * image.resolution_m)
    residuals = np.abs(displacements.conj() - tokens_per_height * flow[is_selected])
    inlier_ratio = float(np.mean((status.ravel() > 0) & (residuals < PERSPECTIVE.flow_inlier_threshold_tokens)))
    return _apply_flow(candidate, flow, inlier_ratio), (parameters[4:6], covariance)


def _normalize_contrast(gray: np.ndarray) -> np.ndarray:
    """Remove the local mean and contrast, which exposure, glare and haze change between frames."""
    kernel_size, values = (PERSPECTIVE.flow_window_px,) * 2, gray.astype(np.float32)
    detail = values - cv2.blur(values, kernel_size)
    contrast = cv2.sqrt(cv2.blur(detail * detail, kernel_size) + np.float32(PERSPECTIVE.noise_sigma**2))
    return np.clip(40 * detail / contrast + 128.5, 0, 255).astype(np.uint8)  # 3.2 sigmas on either side


def _make_border_flow(view: QueryView) -> np.ndarray:
    """Return the shape of the inward bias of the tokens near the view's border.

    It is fitted as a nuisance parameter. Otherwise it biases the distortion of an oblique view by 0.3° to 0.8°.
    """
    mask, sigma = (view.features.weight > 0).astype(np.float32), PERSPECTIVE.border_sigma_tokens
    down, right = np.gradient(cv2.GaussianBlur(mask, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT))
    return (right - 1j * down)[tuple(view.features.valid_tokens[0].T)]


def _make_flow_basis(rays: np.ndarray) -> np.ndarray:
    """Return the (8, n) flows per unit of translation, rotation-scale, distortion and shear, two components each.

    A tilt error that two views share appears as shear between them.
    """
    ones, mirrored = np.ones_like(rays), rays.conj()
    return np.stack([ones, 1j * ones, rays, 1j * rays, rays * rays.real, rays * rays.imag, mirrored, 1j * mirrored])


def _apply_flow(candidate: Candidate, flow: np.ndarray, inlier_ratio: float) -> Candidate:
    """Update the alignment by the similarity that best fits the `flow` of its rays."""
    view, alignment = candidate.view, candidate.alignment
    translation, factor = map(complex, _fit_similarity(view.rays, alignment.fit_weights, flow))
    shift_m = translation * view.height_m + factor * complex(view.ortho_image.center)
    shift_tokens = shift_m.conjugate() / (STRIDE * view.ortho_image.resolution_m)
    return replace(
        candidate,
        alignment=replace(
            alignment,
            rotation_scale=alignment.rotation_scale * (1 + factor.conjugate()),
            translation=alignment.translation + alignment.rotation_scale * shift_tokens,
            features=alignment.features | {"flow_inlier_ratio": inlier_ratio},
        ),
    )


def _fit_displacements(
    candidate: Candidate,
    basis: np.ndarray,
    displacements: np.ndarray,
    weight: np.ndarray,
    loss_scales: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the flows in `basis` to displacements in tokens, by iteratively reweighted least squares.

    Returns:
        The coefficient of each row, and the (2, 2) covariance of rows 4 and 5, which are the distortion.
    """
    tokens_per_height = candidate.view.height_m / (STRIDE * candidate.view.ortho_image.resolution_m)
    basis = np.multiply(basis, tokens_per_height, order="C").view(float)
    displacements = displacements.conj()  # from image axes to east and north
    squared_residuals = np.abs(displacements) ** 2
    for loss_scale in loss_scales:
        fit_weight = weight / (1 + squared_residuals / loss_scale**2) ** 2
        weighted = basis * fit_weight.repeat(2)
        inverse_information = np.linalg.inv(weighted @ basis.T + PERSPECTIVE.damping * np.eye(len(basis)))
        parameters = inverse_information @ (weighted @ displacements.view(float))
        squared_residuals = np.abs(displacements - (parameters @ basis).view(complex)) ** 2
    # The constants keep the covariance large, not zero, when hardly any point fits.
    variance = (fit_weight @ squared_residuals + 1e-3) / (fit_weight.sum() + 1e-3) * max(weight.mean(), 0.1) / 2
    return parameters, inverse_information[4:6, 4:6] * variance


def compute_distortion_jacobian(rays: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the (4, 2) change of a similarity fit over weighted `rays`, per unit of distortion east and north.

    The rows are east and north in units of the camera height, heading, and log height.
    """
    translation, rotation_scale = _fit_similarity(rays, weight, np.stack([rays * rays.real, rays * rays.imag]))
    return np.array([translation.real, translation.imag, rotation_scale.imag, rotation_scale.real])


def _fit_similarity(rays: np.ndarray, weight: np.ndarray, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve `flows ≈ translation + rotation_scale * rays` along the last axis, by weighted least squares."""
    weight = weight / (weight.sum() + 1e-9)
    centroid = weight @ rays
    centered = rays - centroid
    rotation_scale = flows @ (weight * centered.conj()) / (weight @ np.abs(centered) ** 2 + 1e-9)
    return flows @ weight - rotation_scale * centroid, rotation_scale
