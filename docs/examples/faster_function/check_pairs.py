"""The corners that the timing does not reach."""

import unittest

from pairs import close_pairs


class Corners(unittest.TestCase):
    def test_no_points(self):
        self.assertEqual(close_pairs([], 1), [])

    def test_the_radius_itself_counts(self):
        self.assertEqual(close_pairs([(0, 0), (3, 4), (9, 9)], 5), [(0, 1)])

    def test_equal_points_and_no_radius(self):
        self.assertEqual(close_pairs([(1, 1), (2, 2), (1, 1)], 0), [(0, 2)])

    def test_negative_coordinates(self):
        self.assertEqual(close_pairs([(0.1, 0.1), (-0.1, -0.1), (-5, 0)], 0.5), [(0, 1)])
