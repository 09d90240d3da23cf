# The paper in full: four encoders, its schedule, every ablation and every evaluation. Its 44 trainings have up to 41
# million episodes each. To try it first, add --set steps=20.
#
#   kindred fetch all
#   kindred fetch things-images levels-images    # says how to get these two
#   kindred run examples/paper.yaml -o out
title: Meta-learning as a principle for human-like visual representations
encoders: [clip, dinov3, siglip2, mae]

images:
  coco: $DATA/coco/train2017
  other coco: [$DATA/coco/val2017, $DATA/coco/test2017]
  things: $DATA/things/images
  levels: $DATA/levels/images

tasks:
  sparse:
    from: clip
    sae: Prisma-Multimodal/sae-top_k-64-cls_only-layer_11-hook_resid_post
  dense: {from: clip, dense: yes}
  layer 6:
    from: {encoder: clip, layer: 6}
    sae: Prisma-Multimodal/sae-top_k-64-cls_only-layer_6-hook_resid_post

training: {images: coco, validation: other coco, recipe: paper}

learners:
  meta-learned:
  multitask: {learner: multitask}
  dense tasks: {tasks: dense}
  layer-6 tasks: {tasks: layer 6}
  two layers: {layers: 2}
  MLP: {mlp: 3072}
  8 heads: {heads: 8}
  32 heads: {heads: 32}
  weight decay: {decay: 0.0001}
  LSTM: {learner: lstm}
  no embedding: {embed: no}

evaluations:
  THINGS:
    measure: triplets
    data: $DATA/things/triplets_large_final_correctednc_correctedorder.csv
    items: $DATA/things/unique_id.txt
    images: things
    match: folder
    per-id: first
    protocol: paper
  Levels: {measure: triplets, data: $DATA/levels/pruned_dataset.pkl, images: levels, protocol: paper}
  Category learning: {measure: category, data: $DATA/learning/category_learning.csv, images: things, protocol: paper}
  Reward learning: {measure: reward, data: $DATA/learning/reward_learning.csv, images: things, protocol: paper}
  THINGS-fMRI:
    measure: brain
    data: $DATA/things-fmri/betas_csv
    images: things
    learners: [meta-learned, multitask, dense tasks, layer-6 tasks]
    controls: no
    protocol: paper
  SPoSE and coarse classes:
    measure: geometry
    reference: $DATA/things/spose_embedding_66d_sorted.txt
    labels: $DATA/things/category_mat_manual.tsv
    items: $DATA/things/unique_id.txt
    images: things
    match: folder
    per-id: first
    protocol: paper
  Fine classes: {measure: geometry, label-by-folder: yes, images: things, protocol: paper}
  Held-out episodes: {measure: icl}
