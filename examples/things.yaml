# The paper's questions at the scale of a laptop, on ready features of DINOv2-small. docs/results.md has the results,
# and describes the files.
#
#   kindred run examples/things.yaml --data DIR -o out
title: Meta-learning on DINOv2-small, against THINGS
about: >-
  Learners were trained on 24,855 photographs without any human data, and are compared with the features that they
  started from: the class token (cls) and the patch mean (mean).
seeds: [0, 1, 2]
encoders: [cls, mean]

images:
  photos:
    cls: $DATA/features/photos.cls.npy
    mean: $DATA/features/photos.mean.npy
    block6: $DATA/features/photos.block6.npy
  things: {cls: $DATA/features/things.cls.npy, mean: $DATA/features/things.mean.npy}
  rdm78: {cls: $DATA/features/rdm78.cls.npy, mean: $DATA/features/rdm78.mean.npy}

tasks:
  sparse: {from: cls}
  dense: {from: cls, dense: yes}
  block 6: {from: block6}

training: {images: photos}

learners:
  meta-learned:
  meta, random start: {start: random}
  direct: {recipe: direct}
  multitask: {learner: multitask}
  multitask, random start: {learner: multitask, start: random}
  dense tasks: {tasks: dense}
  block-6 tasks: {tasks: block 6}

evaluations:
  THINGS odd-one-out:
    measure: triplets
    data: $DATA/things/triplets_by_participant.csv
    items: $DATA/things/unique_id.txt
    images: things
    pictures: $DATA/images/things_cc0
    about: >-
      Choices from Hebart and others (2020, 2023). Kindred's defaults were chosen on them, so these are development
      scores. The pictures are public-domain photographs of the same concepts, not those that were judged and encoded.
  THINGS repeated triplets:
    measure: triplets
    data: $DATA/things/testset2.txt
    items: $DATA/things/unique_id.txt
    images: things
    about: 1,000 triplets with many answers each, which gives a ceiling. 915 of them are among the development choices.
  Category learning:
    measure: category
    data: $DATA/learning/category_learning.csv
    images: things
    match: folder
    about: From Demircan and others (2024). One photograph of each concept stands for the one that was shown.
  Reward learning:
    measure: reward
    data: $DATA/learning/reward_learning.csv
    images: things
    match: folder
    about: From Demircan and others (2024). One photograph of each concept stands for the one that was shown.
  Voxels:
    measure: brain
    data:
      - $DATA/fmri/object2vec/sub-01/betas.npy
      - $DATA/fmri/object2vec/sub-02/betas.npy
      - $DATA/fmri/object2vec/sub-03/betas.npy
      - $DATA/fmri/object2vec/sub-04/betas.npy
    images: things
    skip-missing: yes
    about: Responses to 62 categories, attributed to Bonner and Epstein (2021). They are too few to rank representations.
  Early visual cortex:
    measure: rsa
    data: $DATA/fmri/rdm78/fmri_EVC_RDMs.npz
    items: $DATA/features/rdm78.cls.ids.txt
    images: rdm78
    about: From Algonauts 2019 (Cichy and others).
  Inferior temporal cortex:
    measure: rsa
    data: $DATA/fmri/rdm78/fmri_IT_RDMs.npz
    items: $DATA/features/rdm78.cls.ids.txt
    images: rdm78
    about: From Algonauts 2019 (Cichy and others).
  THINGS concepts:
    measure: geometry
    reference: $DATA/things/spose_embedding_66d_sorted.txt
    labels: $DATA/things/category_mat_manual.tsv
    items: $DATA/things/unique_id.txt
    images: things
    about: CKA with the SPoSE embedding, and the separation of 27 categories (Hebart and others 2020, 2023).
  Held-out episodes:
    measure: icl
