# TinyPerson, by Yu et al. (WACV 2020). People at sea and on land form one class, and the test split validates.
format: tinyperson
path: tiny_set # in Ultralytics' datasets folder
train: train/labeled_images
val: test/labeled_images
names: [person]
