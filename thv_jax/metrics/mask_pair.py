"""One frame's predicted mask and label, cropped for fast scoring."""

import cv2
import numpy as np


class MaskPair:
    """Two masks [H, W], cropped to the bounding box of both and padded with one empty pixel."""

    def __init__(self, prediction: np.ndarray, label: np.ndarray) -> None:
        prediction, label = np.asarray(prediction, bool), np.asarray(label, bool)
        self.frame_shape = label.shape
        left, top, width, height = cv2.boundingRect((prediction | label).view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        self.prediction, self.label = np.zeros((2, height + 2, width + 2), bool)
        self.prediction[1:-1, 1:-1], self.label[1:-1, 1:-1] = prediction[box], label[box]
        self.predicted_px = np.count_nonzero(self.prediction)
        self.labelled_px = np.count_nonzero(self.label)
        self.intersection_px = np.count_nonzero(self.prediction & self.label)
