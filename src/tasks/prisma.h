/* SAEs as Prisma saves them. */
#ifndef KD_TASKS_PRISMA_H
#define KD_TASKS_PRISMA_H

#include "formats/tensors.h"
#include "net/hub.h"

/* Adds "active" and "scaling" to the record of `tensors`, from the pickled config or else from the config.json of
 * `source`. If `source` is nullptr, config.json is read from the directory of the file. */
kd_status kd_read_prisma_settings(kd_tensors *tensors, kd_source *source, kd_error *error);

#endif
