/* Noise ceilings. A voxel's ceiling is the fraction of a single trial's variance that is not noise. */
#ifndef KD_DATA_FMRI_CEILINGS_H
#define KD_DATA_FMRI_CEILINGS_H

#include "data/fmri_data.h"
#include "stats/memberships.h"

/* Converts the ceilings that were read from `column` to fractions, and sets their source. Fails if the unit is
 * ambiguous. */
kd_status kd_convert_ceilings(kd_fmri_data *data, const char *column, kd_error *error);

/* Estimates the ceilings from repeated images, apart from the blocks' offsets. Does nothing with too few repeats.
 *
 * influences:  unless NULL, receives [groups, images]: how much each image raises the sum of a group's ceilings.
 *              The array belongs to the arena of `data`.
 * memberships: of the voxels; used only with `influences`. */
kd_status kd_estimate_ceilings(kd_fmri_data *data, double **influences, const kd_memberships *memberships,
                               kd_error *error);

#endif
