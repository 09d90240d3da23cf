# Your own images and choices. Paths are relative to this file.
#
#   kindred run minimal.yaml -o out
title: My odd-one-out study

training:
  images: photos/       # 3,000 or more varied photographs, and none of the stimuli

# With fewer photographs, remove `training` and use the bundled model:
# learners:
#   bundled: {model: default}

evaluations:
  My choices:
    measure: triplets
    data: choices.csv   # columns: participant, image1, image2, image3, choice
    images: stimuli/
